import json
from base64 import b64decode, b64encode
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from upperhand.config import make_config
from upperhand.inputs import decoding
from upperhand.inputs.records import origin_of
from upperhand.messages import Impression, Request, Reward
from upperhand.runtime import limits
from upperhand.runtime.throttle import Throttle
from upperhand.streaming.runs import Partition, Run

FRAME = b"\0\0\0\0\x7b"
E = {"experiment": "e"}


def decode(topic, *values, inputs=(), headers=()):
    config = make_config({"inputs": list(inputs), "experiments": {"e": {"count_on": "selection"}}})
    records = [
        SimpleNamespace(
            offset=offset,
            timestamp=1,
            timestamp_type=0,
            key=None,
            headers=headers,
            value=value if isinstance(value, bytes) else json.dumps(value).encode(),
        )
        for offset, value in enumerate(values)
    ]
    partition = Partition(topic if inputs else f"upperhand.{topic}", 0)
    return decoding.Decoder(config).decode({partition: Run(0, len(records), records)})


def mapped(*events, kind="reward", fields, **more):
    source = {"kind": kind, "topic": "events", "experiment": "e", "fields": fields, **more}
    return decode("events", *events, inputs=[source])


def reasons(inbox):
    return [rejected.reason for rejected in inbox.rejected]


@pytest.mark.parametrize("field", ["id", "user", "arm", "experiment"])
@pytest.mark.parametrize("digits", [257, 4000])
def test_a_long_integer_is_rejected_as_a_long_string_is(field, digits):
    number, text = (E | {"id": 1, field: kind("9" * digits)} for kind in (int, str))
    [first, second] = reasons(decode("impressions", number, text))
    assert first == second and f"<= 256 - at `$.{field}`" in first
    if field != "experiment":
        assert "<= 256" in reasons(mapped(number, kind="impression", fields={}))[0]


def test_a_long_integer_is_found_wherever_it_starts_and_however_it_is_escaped():
    shifted = [{"pad": "x" * pad, **E, "id": -(10**255)} for pad in range(16)]
    assert [len(decode("requests", message).rejected) for message in shifted] == [1] * 16
    escaped = b'{"data": "[%s]"}' % (rb"\u0031" * 300)
    assert "<= 256" in reasons(mapped(escaped, fields={"id": "data.0"}))[0]


def test_a_long_integer_in_a_list_of_arms_is_rejected():
    request = E | {"id": 1, "arms": [1, 10**300]}
    for inbox in decode("requests", request), mapped(request, kind="request", fields={}):
        assert "$.arms[1]" in reasons(inbox)[0]


@pytest.mark.parametrize("number", [2**64, -(2**127), 10**255])
def test_an_integer_past_64_bits_still_names_a_decision(number):
    [request] = decode("requests", E | {"id": number, "other": 10**4000}).requests.messages
    assert str(request.id) == str(number)


@pytest.mark.parametrize(
    ("written", "number"),
    [
        *[(text, 19.99) for text in ("19.99", " 19.99 ", "19,99", "$19.99", "19,99 €", "1.999e1")],
        *[(text, 1250.75) for text in ("1,250.75", "1.250,75", "1250,75")],
        *[(value, 1) for value in (True, "true", "Yes", "1")],
        *[(value, 0) for value in (False, "FALSE", "n", "0")],
        ("-$5", -5),
        ("0,125", 0.125),
        ("1,000,000", 1e6),
        ({"scale": 2, "value": "B88="}, 19.99),
    ],
    ids=str,
)
def test_a_reward_may_be_written_as_files_write_it(written, number):
    message = E | {"id": "1", "reward": written}
    assert decode("rewards", message).rewards.messages == [Reward("e", "1", number)]
    assert mapped(message, fields={}).rewards.messages == [Reward("e", "1", number)]


@pytest.mark.parametrize(
    "written", ["1,500", "", "NULL", "nan", "inf", "1e999", "1_0", "1,25,0", "B88=", {}, [1]]
)
def test_a_reward_that_is_unclear_is_rejected(written):
    assert "$.reward" in reasons(decode("rewards", E | {"id": "1", "reward": written}))[0]


def test_names_and_propensities_may_be_written_as_files_write_them():
    inbox = decode(
        "impressions",
        E | {"id": 12.0, "arm": "2.0", "user": 7.0, "propensity": "0.25"},
        E | {"id": "1", "propensity": "NA"},
        E | {"id": 1e17},
        E | {"id": "1", "propensity": "2"},
    )
    expected = [Impression("e", "12", "2.0", "7", 0.25), Impression("e", "1")]
    assert inbox.impressions.messages == expected
    assert [rejected.offset for rejected in inbox.rejected] == [2, 3]
    [request] = decode("requests", E | {"id": "1", "arms": '["a", 2.0]'}).requests.messages
    assert request.arms == ["a", "2"]


def test_a_list_keeps_its_order_and_offset_and_only_its_bad_message_is_rejected():
    a, b, c, d = (E | {"id": name} for name in "abcd")
    for inbox in decode("rewards", a, [b, E, 5, c], [], d), mapped(a, [b, 5, c], [], d, fields={}):
        pile = inbox.rewards
        named = [reward.id for reward in pile.messages if reward.id]
        assert named == list("abcd")
        assert {record.offset for record in pile.records[1:-1]} == {1}
        assert len(set(map(origin_of, pile.records, pile.partitions))) == len(pile.messages)
        [rejected] = inbox.rejected
        assert (rejected.offset, b64decode(rejected.payload_base64)) == (1, b"5")


def test_json_is_read_behind_a_schema_registrys_prefix_or_a_byte_order_mark():
    one = json.dumps(E | {"id": "1"}).encode()
    values = FRAME + one, FRAME + b" [%s]" % one, b"\xef\xbb\xbf" + one, FRAME + b"\x02e\x021"
    for inbox in decode("rewards", *values), mapped(*values, fields={}):
        assert inbox.rewards.messages == [Reward("e", "1")] * 3
        [reason] = reasons(inbox)
    assert "a schema registry's prefix, but no JSON" in reason


def test_a_list_cannot_multiply_into_more_than_the_limits():
    request = E | {"id": 1}
    assert "at most 10000" in reasons(decode("requests", [request] * 10_001))[0]
    large = request | {"other": "x" * limits.MESSAGE_BYTES}
    inbox = decode("requests", [large, request])
    assert len(inbox.requests.messages) == 1 and "larger than" in reasons(inbox)[0]
    [reason] = reasons(decode("requests", [request] * 1000, headers=[("trace", b"x" * 60_000)]))
    assert "key and headers" in reason


@pytest.mark.parametrize(
    "contexts",
    [
        [{"type": "ab"}, {"id": "7"}],
        {"0": {"type": "ab"}, "1": {"id": "7"}},
        '[{"type": "ab"}, {"id": "7"}]',
        ['{"type": "ab"}', '{"id": "7"}'],
    ],
    ids=["list", "numbered keys", "list in a string", "strings in a list"],
)
def test_a_path_leads_through_lists_and_json_in_strings(contexts):
    events = {"data": {"contexts": contexts}}, {"data": json.dumps({"contexts": contexts})}
    others = [{"data": {"contexts": other}} for other in ([], "[", 5, None)]
    where, fields = {"data.contexts.0.type": "ab"}, {"id": "data.contexts.1.id"}
    inbox = mapped(*events, *others, fields=fields, where=where)
    assert (inbox.rewards.messages, inbox.rejected) == ([Reward("e", "7")] * 2, [])


@pytest.mark.parametrize("key", ['say "id"', "App\\Decision", "tab\t", "__class__"])
def test_a_path_may_have_any_key(key):
    inbox = mapped({key: {key: "7"}}, fields={"id": f"{key}.{key}"})
    assert inbox.rewards.messages == [Reward("e", "7")]


def unscaled(digits):
    return b64encode(digits.to_bytes(3, signed=True)).decode()


def test_debeziums_decimals_are_read_by_the_schema_in_the_message():
    def column(name, scale):
        decimal = "org.apache.kafka.connect.data.Decimal"
        return {"field": name, "type": "bytes", "name": decimal, "parameters": {"scale": scale}}

    after = {"field": "after", "type": "struct", "fields": [column("n", "0"), column("total", "2")]}
    events = [
        {
            "schema": {"type": "struct", "fields": [after]},
            "payload": {"after": {"n": unscaled(42), "total": total}},
        }
        for total in (unscaled(1999), unscaled(-500), "1234")
    ]
    inbox = mapped(*events, fields={"id": "payload.after.n", "reward": "payload.after.total"})
    assert inbox.rewards.messages == [Reward("e", 42, value) for value in (19.99, -5, -26588.24)]


def test_a_decimal_with_no_schema_needs_its_scale():
    event, fields = (
        {"after": {"n": "1", "total": "B88="}},
        {"id": "after.n", "reward": "after.total"},
    )
    assert "$.reward" in reasons(mapped(event, fields=fields))[0]
    assert mapped(event, fields=fields, decimal_scale=2).rewards.messages[0].reward == 19.99


def test_a_user_that_is_an_object_is_no_user_unless_it_is_mapped():
    event = {"decision": "1", "user": {"id": "u1"}}

    def read(**fields):
        return mapped(event, {"decision": "2"}, kind="request", fields={"id": "decision", **fields})

    assert read().requests.messages == [Request("e", "1"), Request("e", "2")]
    assert read(user="user.id").requests.messages == [Request("e", "1", "u1"), Request("e", "2")]
    assert "$.user" in reasons(read(user="user"))[0]


def test_a_field_may_be_mapped_from_inside_the_user():
    inbox = mapped({"user": {"decision": "1"}}, fields={"id": "user.decision"})
    assert inbox.rewards.messages == [Reward("e", "1")]


def test_rejections_are_logged_in_one_line_with_the_commonest_cause_and_no_users_text(
    monkeypatch, caplog
):
    monkeypatch.setattr(decoding, "_rejections", Throttle(decoding._log_rejections))
    inbox = decode("requests", b"x" * (limits.MESSAGE_BYTES + 1), *[{"private": 1}] * 51)
    inbox.count_rejections()
    inbox.count_rejections()
    assert caplog.messages == [
        "messages rejected: 52, most often as malformed on upperhand.requests (51); "
        "the `rejected` topic says why"
    ]


KEYS = st.sampled_from(["id", "user", "reward", "arms", "0", "scale", "value", "payload"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["B88=", "1,5"])
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner) | inner.map(json.dumps),
    max_leaves=6,
)
PATHS = st.lists(KEYS, min_size=1, max_size=3).map(".".join)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(KEYS, VALUES, max_size=4), PATHS, PATHS)
def test_any_event_under_any_mapping_is_one_valid_message_or_one_rejection(event, id_, reward):
    inbox = mapped(event, fields={"id": id_, "reward": reward})
    assert len(inbox.rewards.messages) + len(inbox.rejected) == 1
    for message in inbox.rewards.messages:
        assert msgspec.json.decode(msgspec.json.encode(message), type=Reward) == message
