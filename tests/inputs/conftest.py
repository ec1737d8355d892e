from types import SimpleNamespace

import pytest

from tests.support.schema_registry import Apicurio, Gate, Writers, serving
from upperhand.config import make_config
from upperhand.inputs import schemas
from upperhand.inputs.decoding import Decoder
from upperhand.streaming.runs import Partition, Run


@pytest.fixture(scope="package")
def registry():
    with Apicurio() as server:
        yield server


@pytest.fixture
def gate(registry, monkeypatch):
    """The way to the registry that Upperhand is given, as `url`."""
    monkeypatch.setattr(schemas, "RETRY_AFTER", 0.02)
    monkeypatch.setattr(schemas, "REPLICA_LAG", 0.1)
    gate = Gate(registry.url)
    with serving(gate.answer) as gate.url:
        yield gate
        gate.is_open.set()


@pytest.fixture
def writers(registry, prefix):
    return Writers(registry.url, prefix)


@pytest.fixture
def read(gate):
    """Reads values with one input, of rewards unless the call says otherwise."""

    async def read(format_, *values, **source):
        usual = {"kind": "reward", "topic": "events", "format": format_, "experiment": "e"}
        settings = {"kafka": {"schema_registry": gate.url}, "inputs": [usual | source]}
        decoder = Decoder(make_config(settings | {"experiments": {"e": {"count_on": "selection"}}}))
        records = [
            SimpleNamespace(offset=offset, key=None, headers=(), value=value)
            for offset, value in enumerate(values)
        ]
        runs = {Partition("events", 0): Run(0, len(records), records)}
        await decoder.fetch_schemas(runs)
        inbox = decoder.decode(runs)
        messages = [*inbox.requests.messages, *inbox.impressions.messages, *inbox.rewards.messages]
        return messages, [rejected.reason for rejected in inbox.rejected]

    return read
