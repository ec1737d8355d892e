"""Avro, Protobuf and framed JSON, as Confluent's serializers write them through a real registry."""

import json
import random
from base64 import b64encode
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from upperhand.messages import Impression, Request, Reward
from upperhand.runtime import limits


def record(name, **fields):
    listed = [{"name": field, "type": own} for field, own in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def prefixed(schema_id, body):
    return b"\0" + schema_id.to_bytes(4) + body


MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 2}
ORDER = record(
    "shop.Order",
    kind={"type": "enum", "name": "Kind", "symbols": ["VIEW", "BUY"]},
    page=["null", record("Page", decision="string", visitor=["null", "long"])],
    total=MONEY,
    at={"type": "long", "logicalType": "timestamp-millis"},
)
PROTO = """
syntax = "proto3";
package shop;
import "google/protobuf/struct.proto";
import "google/protobuf/wrappers.proto";
import "google/type/money.proto";
import "confluent/type/decimal.proto";

message Unused { string text = 1; }
message Event {
  enum Kind { VIEW = 0; BUY = 1; }
  message Page { string decision_id = 1; int64 visitor = 2; double paid = 3; }
  Kind kind = 1;
  Page page = 2;
  repeated string arms = 3;
  map<string, string> labels = 4;
  google.protobuf.Struct extra = 5;
  google.protobuf.DoubleValue wrapped = 6;
  google.type.Money money = 7;
  confluent.type.Decimal decimal = 8;
  float single = 9;
  optional double maybe = 10;
  repeated Page pages = 11;
  string arm = 12;
  double propensity = 13;
  message Click { string id = 1; }
}
"""


async def test_avro_is_read_through_records_unions_enums_and_decimals(read, writers):
    write = writers.avro(ORDER)
    order = {"kind": "BUY", "total": Decimal("19.99"), "at": 2**62}
    events = [
        order | {"page": {"decision": "d", "visitor": 7}},
        order | {"page": {"decision": "passed over", "visitor": None}, "kind": "VIEW"},
        order | {"page": None},
    ]
    fields = {"id": "page.decision", "user": "page.visitor", "reward": "total"}
    found = await read("avro", *map(write, events), where={"kind": "BUY"}, fields=fields)
    assert found == ([Reward("e", "d", 19.99, user=7), Reward("e", None, 19.99)], [])


async def test_avro_floats_maps_lists_and_bytes_come_as_json_would_hold_them(read, writers):
    labels, arms = {"type": "map", "values": "string"}, {"type": "array", "items": "string"}
    write = writers.avro(record("Seen", id="bytes", labels=labels, shown=arms, propensity="float"))
    value = write({"id": b"\xff\0", "labels": {"geo": "FR"}, "shown": ["a"], "propensity": 0.1})
    fields = {"arm": "shown.0", "context.country": "labels.geo"}
    messages, _ = await read("avro", value, kind="impression", fields=fields)
    assert messages == [Impression("e", "/wA=", "a", None, 0.1, context={"country": "FR"})]


async def test_each_version_of_an_evolving_avro_schema_is_read(read, writers):
    renamed = record("Click", added="string", decision_id="string", reward="double")
    renamed["fields"][1]["aliases"] = ["decision"]
    values = [
        writers.avro(record("Click", decision="string", reward="int"))(
            {"decision": "1", "reward": 1}
        ),
        writers.avro(renamed)({"added": "x", "decision_id": "2", "reward": 2.5}),
        writers.avro(record("Click", choice="string"))({"choice": "3"}),
    ]
    messages, reasons = await read("avro", *values, fields={"id": ["decision", "choice"]})
    assert (messages, reasons) == (
        [Reward("e", "1", 1), Reward("e", "2", 2.5), Reward("e", "3")],
        [],
    )


async def test_a_union_of_referenced_avro_schemas_lets_a_topic_mix_events(read, writers, prefix):
    references = []
    for name, fields in ("shop.View", {"page": "string"}), ("shop.Click", {"id": "string"}):
        subject = f"{prefix} {name}"
        writers.client.register_schema(subject, Schema(json.dumps(record(name, **fields)), "AVRO"))
        references.append(SchemaReference(name, subject, 1))
    write = writers.avro(["shop.View", "shop.Click"], references)
    messages, reasons = await read("avro", write({"id": "1"}), write({"page": "/"}), kind="request")
    assert messages == [Request("e", "1")] and "missing required field `id`" in reasons[0]


async def test_an_avro_event_cannot_overflow_the_stack_or_ask_for_endless_items(read, writers):
    chain = writers.avro(record("Link", next=["null", "Link"], id="string"))
    linked = chain({"next": {"next": None, "id": "inner"}, "id": "1"})
    nothing = writers.avro(record("Empty", nulls={"type": "array", "items": "null"}, id="string"))
    empty = nothing({"nulls": [], "id": "2"})
    deep, endless = linked[:5] + b"\2" * 400_000, empty[:5] + b"\xfe" + b"\xff" * 7 + b"\1\0\0"
    messages, reasons = await read("avro", linked, empty, deep, endless)
    assert messages == [Reward("e", "1"), Reward("e", "2")]
    assert len(reasons) == 2 and all("does not fit its schema" in reason for reason in reasons)


@pytest.fixture
def event(writers):
    return writers.protobuf(PROTO, "shop.Event")


async def test_protobuf_is_read_through_messages_and_enums(read, event):
    events = [
        {"kind": "BUY", "page": {"decision_id": "1", "visitor": 2**62, "paid": 2.5}},
        {"page": {"decision_id": "passed over"}},
    ]
    fields = {"id": "page.decisionId", "user": "page.visitor", "reward": "page.paid"}
    found = await read("protobuf", *map(event, events), where={"kind": "BUY"}, fields=fields)
    assert found == ([Reward("e", "1", 2.5, user=2**62)], [])


@pytest.mark.parametrize(
    ("path", "given", "reward"),
    [
        ("wrapped", {"wrapped": 0}, 0),
        ("wrapped", {}, None),
        ("maybe", {"maybe": 0}, 0),
        ("maybe", {}, None),
        ("page.paid", {"page": {}}, 0),
        ("page.paid", {}, None),
        ("money", {"money": {"units": 19, "nanos": 990_000_000}}, 19.99),
        ("money.units", {"money": {"units": 19}}, 19),
        ("decimal", {"decimal": {"value": b64encode((1999).to_bytes(2)), "scale": 2}}, 19.99),
        ("single", {"single": 19.99}, 19.99),
        ("extra.cart.0.price", {"extra": {"cart": [{"price": 19.99}]}}, 19.99),
        ("labels.price", {"labels": {"price": "19.99"}}, 19.99),
        ("labels.price", {}, None),
        ("pages.1.paid", {"pages": [{}, {"paid": 3}]}, 3),
    ],
)
async def test_a_protobuf_value_means_what_its_type_says(read, event, path, given, reward):
    value = event({"arm": "1"} | given)
    [message], _ = await read("protobuf", value, fields={"id": "arm", "reward": path})
    assert message.reward == reward


async def test_what_protobuf_sends_for_an_unset_field_is_no_value(read, event):
    value = event({"page": {"decision_id": "1"}})
    source = {
        "where": {"kind": "VIEW"},
        "fields": {"id": "page.decision_id", "user": "page.visitor"},
    }
    assert await read("protobuf", value, kind="request", **source) == ([Request("e", "1")], [])
    assert await read("protobuf", value, kind="impression", **source) == (
        [Impression("e", "1")],
        [],
    )


async def test_each_version_and_each_type_of_a_protobuf_file_is_read(read, writers):
    first = 'syntax = "proto3"; message Click { string id = 1; }'
    second = 'syntax = "proto3"; message Click { string id = 1; double reward = 2; }'
    values = [
        writers.protobuf(first, "Click")({"id": "1"}),
        writers.protobuf(second, "Click")({"id": "2", "reward": 2}),
        writers.protobuf(PROTO, "shop.Event.Click")({"id": "3"}),
    ]
    expected = [Reward("e", "1"), Reward("e", "2", 2), Reward("e", "3")]
    assert await read("protobuf", *values) == (expected, [])


async def test_protobuf_that_a_registry_gives_as_text_is_compiled_with_its_imports(read, gate):
    """As Confluent's registry writes a schema from Java, with a map spelled out."""
    page = 'syntax = "proto3"; package web; message Page { string decision = 1; }'
    text = """
        syntax = "proto3";
        import "web/page.proto";
        import "confluent/meta.proto";
        message Event {
          web.Page page = 1 [(confluent.field_meta) = { params: [{ key: "a", value: "b" }] }];
          repeated LabelsEntry labels = 2;
          message LabelsEntry { option map_entry = true; string key = 1; string value = 2; }
        }"""
    reference = {"name": "web/page.proto", "subject": "web/page.proto", "version": 3}
    gate.known["/schemas/ids/1"] = {"schema": text, "references": [reference]}
    gate.known["/subjects/web%2Fpage.proto/versions/3"] = {"schema": page}
    for answer in gate.known.values():
        answer["schemaType"] = "PROTOBUF"
    value = prefixed(1, b"\0" + b"\n\3\n\1d" + b"\x12\6\n\1u\x12\1x")
    found = await read("protobuf", value, fields={"id": "page.decision", "user": "labels.u"})
    assert found == ([Reward("e", "d", user="x")], [])


async def test_protobuf_is_read_with_the_files_that_its_producer_registered(read, writers):
    imports = {"page.proto": 'syntax = "proto3"; message Page { string decision = 1; }'}
    text = 'syntax = "proto3"; import "page.proto"; message View { Page page = 1; }'
    value = writers.protobuf(text, "View", imports)({"page": {"decision": "1"}})
    assert await read("protobuf", value, fields={"id": "page.decision"}) == ([Reward("e", "1")], [])


@pytest.mark.parametrize(
    ("format_", "schema", "cause"),
    [
        ("avro", {"schema": "{"}, "schema 1 is unusable"),
        (
            "avro",
            {"schema": '"string"', "schemaType": "JSON"},
            "it is json, and the input's format",
        ),
        ("protobuf", {"schema": 'import "gone.proto";', "schemaType": "PROTOBUF"}, "gone.proto"),
        (
            "protobuf",
            {"schema": "", "schemaType": "PROTOBUF"}
            | {"references": [{"name": "../up.proto", "subject": "up", "version": 1}]},
            "not a relative path",
        ),
    ],
)
async def test_the_events_of_an_unusable_schema_are_rejected(read, gate, format_, schema, cause):
    gate.known = {"/schemas/ids/1": schema, "/subjects/up/versions/1": {"schema": "// text"}}
    _, [reason] = await read(format_, prefixed(1, b"\0"))
    assert cause in reason


@pytest.mark.parametrize("format_", ["avro", "protobuf"])
async def test_a_damaged_event_is_rejected_alone_with_its_cause(read, writers, format_):
    if format_ == "avro":
        good = writers.avro(record("Paid", id="string", reward="double"))
    else:
        text = 'syntax = "proto3"; message Paid { string id = 1; double reward = 2; }'
        good = writers.protobuf(text, "Paid")
    whole = good({"id": "1", "reward": 2})
    damaged = {
        b'{"id": "1"}': "does not begin with a schema registry's prefix",
        b"": "is empty",
        whole[:-3]: "does not fit its schema",
        whole + b"\xff": "its schema",
        whole + b"\0" * limits.MESSAGE_BYTES: "is larger than",
        prefixed(999_999, whole[5:]): "the registry has no schema 999999",
        good({"id": "1", "reward": "NaN" if format_ == "protobuf" else float("nan")}): "$.reward",
    }
    messages, reasons = await read(format_, *damaged, whole)
    assert messages == [Reward("e", "1", 2)]
    for reason, cause in zip(reasons, damaged.values(), strict=True):
        assert cause in reason


@pytest.mark.parametrize("format_", ["avro", "protobuf"])
async def test_any_bytes_after_a_schemas_id_are_a_message_or_a_rejection(read, writers, format_):
    if format_ == "avro":
        page = {"decision": "d", "visitor": 7}
        whole = writers.avro(ORDER)({"kind": "BUY", "page": page, "total": Decimal(1), "at": 1})
        fields = {"id": "page.decision", "user": "page", "reward": "total"}
    else:
        event = {"arm": "d", "extra": {"a": [1, None]}, "labels": {"a": "{}"}, "pages": [{}]}
        whole = writers.protobuf(PROTO, "shop.Event")(event | {"decimal": {"value": "AQ=="}})
        fields = {
            "id": "arm",
            "reward": ["extra.a.0", "decimal", "labels.a.b"],
            "user": "pages.0.x",
        }
    rng, values = random.Random(0), []
    for _ in range(3000):
        value = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            value[rng.randrange(5, len(value))] = rng.choice([0, 1, 2, 255, rng.randrange(256)])
        values.append(bytes(value))
    messages, reasons = await read(format_, *values, fields=fields)
    assert len(messages) + len(reasons) == len(values) and reasons


async def test_json_from_a_registrys_serializer_needs_no_registry(read, writers, gate, prefix):
    schema = {"title": "Click", "type": "object", "properties": {"id": {"type": "string"}}}
    serializer = JSONSerializer(json.dumps(schema), writers.client)
    value = serializer({"id": "1"}, SerializationContext(prefix, MessageField.VALUE))
    assert await read("json", value) == ([Reward("e", "1")], [])
    assert gate.calls == []


async def test_avro_on_a_json_input_is_rejected_with_the_setting_to_change(read, writers):
    _, [reason] = await read("json", writers.avro(record("Click", id="string"))({"id": "1"}))
    assert "set the input's format" in reason
