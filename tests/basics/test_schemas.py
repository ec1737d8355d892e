import json

import jsonschema
import pytest
from openapi_spec_validator import validate

from schemas import generate


def schema(name):
    return json.loads((generate.ROOT / "schemas" / f"{name}.json").read_text())


def test_the_generated_files_are_up_to_date():
    stale = [path.name for path, text in generate.files().items() if path.read_text() != text]
    assert not stale, "run `make generate`"


def test_the_openapi_file_is_valid():
    validate(schema("openapi"))
    assert "/v1/select" in schema("openapi")["paths"]


async def test_what_the_selector_publishes_fits_the_schemas(make_rig):
    rig = await make_rig(holdout=0.5)
    for n, extra in enumerate([{}, {"user": 1}, {"arms": ["a"]}, {"exclude": ["a"]}, {"arms": []}]):
        rig.append("requests", {"id": n} | extra)
        rig.append("impressions", {"id": n, "arm": "b"})
    rig.append("rewards", b"?")
    await rig.read()
    await rig.close(60_000)
    for topic, messages in rig.published.items():
        assert messages
        for message in messages:
            jsonschema.validate(message, schema(topic.removesuffix("s")))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"experiment": "e"}, schema("request"))
