"""The examples in the docs, and the fields that are read only when they are mapped."""

import json
import re
import tomllib
from decimal import Decimal
from pathlib import Path

import pytest

from upperhand.config import make_config
from upperhand.messages import Impression, Request, Reward
from upperhand.runtime.errors import BadInput

PAGE = (Path(__file__).parents[2] / "docs/existing-topics.md").read_text()


def example(name):
    """The event and the entries under that heading, for the rig's experiment."""
    section = PAGE.split(f"### {name}\n")[1]
    event, entries = (
        re.search(f"```{kind}\n(.*?)```", section, re.S)[1] for kind in ("json", "toml")
    )
    return json.loads(event), [
        one | {"experiment": "e"} for one in tomllib.loads(entries)["inputs"]
    ]


def segment(order):
    viewed = order | {"event": "Promotion Viewed"}
    others = [order | {"properties": {"revenue": 5}}, {"type": "identify", "userId": "u"}]
    return [json.dumps(event).encode() for event in (viewed, order, order, *others)]


def snowplow(purchase):
    def line(name, event):
        columns = dict.fromkeys(range(131), "") | {6: "e-1", 15: "visitor-7", 58: event, 126: name}
        return "\t".join(columns.values()).encode()

    return [*[line("purchase", json.dumps(purchase))] * 2, line("page_view", "")]


def debezium(created):
    row = created["payload"]["after"]
    changes = [
        {"op": "u", "before": row, "after": row},
        {"op": "r", "after": row | {"order_id": 1}},
        {"op": "c", "after": row | {"order_id": 6, "decision_id": None}},
        {"op": "d", "before": row, "after": None},
    ]
    events = [created, *(created | {"payload": change} for change in changes)]
    return [*(json.dumps(event).encode() for event in events), None]


@pytest.mark.parametrize("records", [segment, snowplow, debezium])
async def test_an_example_counts_its_order_once_and_passes_over_the_rest(make_rig, records):
    event, inputs = example(records.__name__.title())
    rig = await make_rig({"inputs": inputs}, reward_type="amount", max=100)
    await rig.select({"id": "d-1"})
    for value in records(event):
        rig.append(inputs[0]["topic"], value, key=b"5")
    await rig.close(60_000)
    [outcome] = rig.published["outcomes"]
    assert outcome["reward"] == pytest.approx(19.99) and outcome["user"] == "visitor-7"
    assert rig.published["rejected"] == []


async def test_the_debezium_example_reads_avro_once_its_paths_lose_the_payload(read, writers):
    created, [source] = example("Debezium")
    source = json.loads(json.dumps(source).replace("payload.", "")) | {"topic": "events"}
    money = {"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 2}
    types = {"order_id": "int", "customer_id": "string", "decision_id": "string", "total": money}
    row = {"type": "record", "name": "Value", "fields": fields_of(types)}
    types = {"before": ["null", row], "after": ["null", "Value"], "op": "string"}
    write = writers.avro({"type": "record", "name": "Envelope", "fields": fields_of(types)})
    created["payload"]["after"]["total"] = Decimal("19.99")
    found = await read("avro", write(created["payload"]), **source)
    assert found == ([Reward("e", "d-1", 19.99, 5, "visitor-7")], [])


def fields_of(types):
    return [{"name": name, "type": own} for name, own in types.items()]


async def test_a_record_that_could_not_be_read_is_no_tombstone(read):
    _, [reason] = await read("json", None)
    assert "unreadable" in reason


EVERY_FIELD = {"context": {"a": 1}, "default": "a", "count": 2, "positions": [1], "slate": ["a"]}
EVERY_FIELD |= {"metric": "m", "position": 1}


@pytest.mark.parametrize("message_type", [Request, Impression, Reward])
async def test_a_newer_field_is_read_only_if_it_is_mapped(read, message_type):
    event, kind = json.dumps({"id": "1"} | EVERY_FIELD).encode(), message_type.__name__.lower()
    own = {
        key: value for key, value in EVERY_FIELD.items() if key in message_type.__struct_fields__
    }
    assert await read("json", event, kind=kind) == ([message_type("e", "1")], [])
    mapped = await read("json", event, kind=kind, fields={key: key for key in own})
    assert mapped == ([message_type("e", "1", **own)], [])


async def test_context_is_gathered_from_an_object_and_from_single_paths(read):
    traits = {"plan": "pro", "tags": ["a"], "cart": [{"sku": 1}], "address": {}, "age": None}
    event = json.dumps({"id": "1", "traits": json.dumps(traits), "geo": {"country": "FR"}})
    fields = tomllib.loads('context.country = "geo.country"\ncontext.city = "geo.city"')
    [request], _ = await read("json", event.encode(), kind="request", fields=fields)
    assert request.context == {"country": "FR"}
    fields = {"context": "traits", "context.plan": "geo.country"}
    [request], _ = await read("json", event.encode(), kind="request", fields=fields)
    assert request.context == {"plan": "FR", "tags": ["a"]}


async def test_a_position_may_be_a_column_of_text(read):
    found = await read("tsv", b"1\t2\t\r\n", fields={"id": "0", "position": "1", "user": "2"})
    assert found == ([Reward("e", "1", position=2)], [])


def test_a_reward_has_no_context_to_map():
    source = {"kind": "reward", "topic": "t", "fields": {"context.page": "page"}}
    with pytest.raises(BadInput, match=r"fields\.context\.page is not a field of the reward"):
        make_config({"inputs": [source]})
