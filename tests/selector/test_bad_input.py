import asyncio
import json
from base64 import b64decode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.rig import rigged
from upperhand.runtime import limits

RATING = {"reward_type": "rating", "min": 1, "max": 5}


def nested(depth):
    return b'{"experiment":"e","id":"1","x":' + b"[" * depth + b"]" * depth + b"}"


@pytest.mark.parametrize(
    ("topic", "message", "cause"),
    [
        ("requests", b"not json", "malformed"),
        ("requests", b"\xff\xfe", "malformed"),
        ("requests", b'{"experiment":"e","id":"\xff"}', "UTF-8"),
        ("requests", None, "empty"),
        ("requests", b"5", "Expected `object`"),
        ("requests", {}, "`id`"),
        ("requests", {"id": ""}, "$.id"),
        ("requests", {"id": 1.5}, "$.id"),
        ("requests", {"id": True}, "$.id"),
        ("requests", {"id": "x" * 257}, "<= 256"),
        ("requests", {"id": "1", "experiment": "other"}, "unknown experiment 'other'"),
        ("requests", {"id": "1", "arms": list(range(10_001))}, "<= 10000"),
        ("requests", {"id": "1", "x": "y" * limits.MESSAGE_BYTES}, "larger than"),
        ("requests", nested(256), "nested deeper than 256"),
        ("requests", nested(100_000), "nested deeper than 256"),
        ("impressions", {"id": "1", "arm": "z"}, "no arm 'z'"),
        ("impressions", {"id": "1", "arm": "a", "propensity": 0}, "$.propensity"),
        ("rewards", {"id": "1", "rating": 5}, "missing field `reward`"),
        ("rewards", b'{"experiment":"e","id":"1","reward":1e999}', "$.reward"),
        ("rewards", {"id": "1", "reward": 0.5}, "below min 1"),
        ("rewards", {"id": "1", "reward": 6}, "above max 5"),
        ("rewards", {"id": "1", "reward": "five"}, "$.reward"),
        ("rewards", {"user": "u", "reward": 3}, "`user` and `arm`"),
        ("rewards", {"user": "u", "arm": "z", "reward": 3}, "no arm 'z'"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_an_unusable_message_is_rejected_with_its_cause_and_the_next_counts(
    make_rig, topic, message, cause
):
    rig = await make_rig(**RATING)
    rig.append(topic, message)
    rig.append(topic, {"id": "next", "arm": "a", "reward": 2})
    rig.append("impressions", {"id": "next", "arm": "a"})
    await rig.read()
    await rig.close(60_000)

    [rejected] = rig.published["rejected"]
    assert cause in rejected["reason"]
    assert (rejected["topic"], rejected["offset"]) == (f"{rig.config.prefix}.{topic}", 0)
    sent = rig.kafka.records(rejected["topic"])[0].value or b""
    assert sent.startswith(payload := b64decode(rejected["payload_base64"]))
    assert rejected.get("truncated", False) == (payload != sent)
    rewards = [(outcome["id"], outcome["reward"]) for outcome in rig.published["outcomes"]]
    assert rewards == [("next", 2 if topic == "rewards" else None)]
    assert len(rig.published["selections"]) == (topic == "requests")


async def test_messages_at_the_limits_are_used(make_rig):
    rig = await make_rig(arms=None)
    rig.append("requests", nested(255))
    rig.append("requests", {"id": "x" * 256, "arms": list(range(10_000)), "note": "[{" * 1000})
    await rig.read()
    assert (len(rig.published["selections"]), rig.published["rejected"]) == (2, [])


async def test_a_request_whose_selection_kafka_could_refuse_is_rejected(make_rig):
    rig = await make_rig()
    rig.append("requests", {"id": "1"}, headers=[("trace", b"x" * limits.ENVELOPE_BYTES)])
    await rig.read()
    assert "key and headers" in rig.published["rejected"][0]["reason"]


async def test_arms_past_the_limit_are_refused_and_known_ones_still_serve(make_rig):
    rig = await make_rig(arms=None)
    for n in range(0, limits.ARMS_IN_EXPERIMENT, 10_000):
        rig.append("requests", {"id": n, "arms": list(range(n, n + 10_000))})
    await rig.read()
    rig.append("impressions", {"id": "over", "arm": "one more"})
    rig.append("requests", {"id": "within", "arms": [99_999]})
    await rig.read()
    assert "already has 100000 arms" in rig.published["rejected"][0]["reason"]
    assert rig.published["selections"][-1]["arm"] == "99999"


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))
names = st.sampled_from(["a", "\0", "{e}", "é\n", 0, -(2**70)])
plausible = {
    **dict.fromkeys(["id", "user", "arm", "reward_id"], names | scalars),
    **dict.fromkeys(["arms", "exclude"], st.lists(names) | scalars),
    **dict.fromkeys(["reward", "propensity"], st.floats(0, 5) | scalars),
    "other": values,
}
documents = st.fixed_dictionaries({"experiment": st.just("e"), "id": names}, optional={}).flatmap(
    lambda base: st.fixed_dictionaries({}, optional=plausible).map(base.__or__)
)
encoded = documents.map(lambda document: json.dumps(document).encode())
damaged = st.builds(
    lambda text, at, junk: text[:at] + junk + text[at + 1 :],
    *(encoded, st.integers(0, 60), st.binary(max_size=2)),
)
topics = st.sampled_from(["requests", "impressions", "rewards", "shop.events"])


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(topics, encoded | damaged | st.binary()), min_size=10, max_size=20))
def test_no_message_stops_the_agent_or_goes_unaccounted(redis_server, sent):
    async def check():
        experiment = {"count_on": "impression", "window": "10s", "holdout": 0.5, **RATING}
        mapped = {"kind": "impression", "topic": "shop.events", "fields": {"user": "other.user"}}
        async with rigged(redis_server.url, experiment, inputs=[mapped]) as rig:
            for topic, message in sent:
                rig.append(topic, message)
            await rig.close(0)
            await rig.close(60_000)
            refused = [r for r in rig.published["rejected"] if r["topic"].endswith("requests")]
            requests = sum(topic == "requests" for topic, _ in sent)
            assert len(rig.published["selections"]) + len(refused) == requests
            status = await rig.status()
            assert (status["open"], status["outcomes"]) == (0, len(rig.published["outcomes"]))

    asyncio.run(check())
