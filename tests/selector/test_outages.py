"""Nothing that was acknowledged is dropped while a server is away, or a deploy is under way."""

import asyncio
import json

import pytest

from upperhand.admin.forget import forget
from upperhand.ledger import step
from upperhand.ledger.admission import GIVEN_HEADER
from upperhand.messages import Impression, Reward
from upperhand.runtime.health import health
from upperhand.store.ledger import LedgerChanged

MANY_ARMS = [str(n) for n in range(1000)]
SPARE = {"arms": ["a"], "count_on": "impression", "window": "10s"}


@pytest.fixture
def redis_away():
    """Call it with True or False. It is what the HTTP routes go by."""
    yield lambda away: health.down("Redis", "", "test") if away else health.up("Redis", "test")
    health.up("Redis", "test")


async def outcomes(rig):
    await rig.selector.batcher.publish()
    await rig.close(60_000)
    return [(o["id"], o["arm"], o["reward"]) for o in rig.published["outcomes"]]


async def test_feedback_for_an_unavailable_selection_counts(make_rig, redis_away):
    rig = await make_rig(arms=MANY_ARMS)
    redis_away(True)
    [given] = await rig.over_http({"id": "1", "user": "ann", "exclude": ["0"]})
    rig.append("rewards", {"id": "1"})
    redis_away(False)

    assert given["reason"] == "unavailable"
    assert await outcomes(rig) == [("1", given["arm"], 1)]
    kept = {key: rig.published["outcomes"][0][key] for key in ("user", "propensity", "exclude")}
    assert kept == {"user": "ann", "propensity": given["propensity"], "exclude": ["0"]}
    assert rig.published["selections"] == [given | {"exclude": ["0"]}]


async def test_feedback_goes_to_the_arm_that_a_repeat_was_given(make_rig, redis_away):
    rig = await make_rig()
    await rig.over_http({"id": "1", "arms": ["a"]})
    rig.now += 100
    redis_away(True)
    await rig.over_http({"id": "1", "arms": ["b"]})
    redis_away(False)
    rig.append("rewards", {"id": "1"})

    assert await outcomes(rig) == [("1", "b", 1)]
    assert [arm["selections"] for arm in (await rig.status())["arms"].values()] == [0, 1]


async def test_a_retry_after_an_unavailable_selection_is_the_one_that_counts(make_rig, redis_away):
    rig = await make_rig()
    redis_away(True)
    await rig.over_http({"id": "1", "arms": ["a"]})
    redis_away(False)
    rig.now += 100
    await rig.over_http({"id": "1", "arms": ["b"]})
    rig.append("rewards", {"id": "1"})

    assert await outcomes(rig) == [("1", "b", 1)]


async def test_new_arms_are_offered_while_redis_is_away(make_rig, redis_away):
    rig = await make_rig(arms=None)
    redis_away(True)
    [given] = await rig.over_http({"id": "1", "arms": ["x", "y", "z"], "exclude": ["z"]})
    redis_away(False)
    rig.append("impressions", {"id": "1"})

    assert (given["arm"] in "xy", given["propensity"], given["reason"]) == (
        True,
        0.5,
        "unavailable",
    )
    assert await outcomes(rig) == [("1", given["arm"], 0)]


async def test_a_batch_whose_selector_died_before_settling_is_adopted_once(make_rig, monkeypatch):
    rig = await make_rig()

    async def die(*_):
        raise asyncio.CancelledError

    rig.append("requests", {"id": "1"})
    rig.append("rewards", {"id": "1"})
    with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
        patch.setattr(step, "settle", die)
        await rig.read()
    await rig.restart()
    rig.append("impressions", {"id": "1"})
    assert await outcomes(rig) == []
    assert rig.session.mirror.closed_before <= rig.now - 60_000

    await asyncio.gather(*(rig.selector.closer.adopt(rig.session, age=0) for _ in range(2)))

    [arm] = {selection["arm"] for selection in rig.published["selections"]}
    assert await outcomes(rig) == [("1", arm, 1)]
    counted = (await rig.status())["arms"][arm]
    assert (counted["selections"], counted["pulls"], counted["reward_sum"]) == (1, 1, 1)


async def test_an_answer_reaches_kafka_though_redis_goes_back_before_settling(
    make_rig, monkeypatch
):
    rig = await make_rig(arms=MANY_ARMS, count_on="selection")
    go_back, ledger = await rig.snapshot(), rig.session.mirror.ledger

    async def lost(*_):
        await go_back()
        raise LedgerChanged

    monkeypatch.setattr(ledger, "settle", lost)
    [answer] = await rig.over_http({"id": "1"})

    assert await outcomes(rig) == [("1", answer["arm"], 0)]


async def test_an_outbox_that_grew_while_kafka_was_away_is_drained_in_batches(make_rig):
    rig = await make_rig()
    for n in range(600):
        await rig.over_http({"id": n})
    await rig.restart()
    writes, publish = [], rig.selector.closer._publish

    async def counting(record_sets):
        writes.append(len(record_sets))
        await publish(record_sets)

    rig.selector.closer._publish = counting
    await rig.selector.closer.adopt(rig.session, age=0)

    assert writes == [500, 100]
    assert len({selection["id"] for selection in rig.published["selections"]}) == 600


async def test_the_outbox_stops_growing_at_max_open_while_kafka_is_away(make_rig):
    rig = await make_rig({"max_open": 5})
    health.down("Kafka", "", "test")
    try:
        reasons = [(await rig.over_http({"id": "again"}))[0].get("reason") for _ in range(9)]
    finally:
        health.up("Kafka", "test")

    assert reasons == [None] * 6 + ["unavailable"] * 3
    assert len(await rig.session.mirror.ledger.undelivered()) == 6


async def test_an_older_selector_serves_the_experiment_that_a_deploy_adds(make_rig):
    rig = await make_rig()
    await rig.another(experiments={"e": SPARE, "new": SPARE})
    await rig.selector.http.check([Impression("new", "2")])
    await rig.select({"experiment": "new", "id": "1"})
    rig.append("rewards", {"experiment": "new", "id": "1"})
    await rig.selector.upkeep.announce(rig.session)
    await rig.selector.upkeep.keep_file_in_force(rig.session)

    assert (await outcomes(rig), rig.published["rejected"]) == ([("1", "a", 1)], [])


async def test_an_experiment_that_leaves_the_only_file_is_unknown_but_still_closes(make_rig):
    rig = await make_rig(count_on="selection", arms=["a"])
    await rig.select({"id": "1"})
    await rig.restart(experiments={"other": SPARE})

    assert await rig.select({"id": "2"}) == []
    assert "unknown experiment" in rig.published["rejected"][0]["reason"]
    assert await outcomes(rig) == [("1", "a", 0)]


async def test_nothing_but_the_echo_names_a_user_who_was_forgotten(make_rig):
    rig = await make_rig(count_on="selection", reward_type="rating", min=1, max=5)
    await rig.select({"id": "before", "user": "zoë"})
    await forget(rig.kafka, ["zoë"])
    await rig.selector.control.catch_up()
    [over_kafka] = await rig.select({"id": "kafka", "user": "zoë"})
    [over_http] = await rig.over_http({"id": "http", "user": "zoë"})
    rig.append("impressions", {"id": "elsewhere", "arm": "a", "user": "zoë"})
    rig.append("rewards", {"arm": "a", "user": "zoë", "reward": 3})
    rig.append("rewards", json.dumps({"user": "zoë", "reward": "much"}).encode())
    forwarding = asyncio.create_task(rig.selector.forwarder.forward_forever())
    await rig.selector.http.forward(rig.topic("impressions"), [Impression("e", "http", user="zoë")])
    forwarding.cancel()

    assert (over_kafka["user"], over_http["user"]) == ("zoë", "zoë")
    assert len(await outcomes(rig)) == 5
    assert [s["id"] for s in rig.published["selections"] if "user" in s] == ["before", "kafka"]
    assert not any("user" in outcome for outcome in rig.published["outcomes"])
    assert [r["payload_base64"] for r in rig.published["rejected"]] == [""]
    forwarded = [r.value for r in rig.kafka.records(rig.topic("impressions")) if b"http" in r.value]
    assert forwarded == [b'{"experiment":"e","id":"http"}']


async def test_the_older_leader_does_not_retire_what_a_deploy_has_just_added(make_rig):
    rig = await make_rig()
    upkeep = rig.selector.upkeep
    upkeep._agreed_since -= 3600
    await rig.another(experiments={"e": SPARE, "new": SPARE})
    await rig.selector.control.catch_up()
    await upkeep.keep_file_in_force(rig.session)  # before its next announcement

    await rig.select({"experiment": "new", "id": "1"})

    assert rig.published["rejected"] == []


@pytest.mark.parametrize("before", ["", "x" * 300])
async def test_a_rejected_message_never_names_a_forgotten_user(make_rig, before):
    rig = await make_rig()
    await forget(rig.kafka, ["ann"])
    await rig.selector.control.catch_up()
    await rig.select({"page": before, "user": "ann"})

    assert [rejected["payload_base64"] for rejected in rig.published["rejected"]] == [""]


async def test_a_forgotten_users_rating_over_http_is_logged_as_one_over_kafka_is(make_rig):
    rig = await make_rig(reward_type="rating", min=1, max=5)
    await forget(rig.kafka, ["ann"])
    await rig.selector.control.catch_up()
    forwarding = asyncio.create_task(rig.selector.forwarder.forward_forever())
    rating = Reward(experiment="e", user="ann", arm="a", reward=3)
    await rig.selector.http.forward(rig.topic("rewards"), [rating])
    forwarding.cancel()
    await rig.close(60_000)

    assert (rig.published["rejected"], len(rig.published["outcomes"])) == ([], 1)


async def test_a_given_selection_with_a_number_out_of_range_stops_nothing(make_rig):
    rig = await make_rig()
    [selection] = await rig.select({"id": "1"})
    odd = json.dumps(selection | {"id": "2", "eligible": 2**63}).encode()
    rig.append("requests", odd, headers=[GIVEN_HEADER])

    assert [one["id"] for one in await rig.select({"id": "3"})] == ["3"]


async def test_a_click_stays_with_its_arm_when_a_later_repeat_is_unavailable(make_rig):
    rig = await make_rig()
    await rig.over_http({"id": "1", "arms": ["a"]})
    rig.append("rewards", {"id": "1"})
    await rig.close(5000)
    health.down("Redis", "", "test")
    try:
        await rig.over_http({"id": "1", "arms": ["b"]})
    finally:
        health.up("Redis", "test")
    await rig.selector.batcher.publish()
    await rig.close(60_000)

    assert [o["arm"] for o in rig.published["outcomes"] if o["reward"]] == ["a"]
