"""Sticky arms, rewards by user, refunds, metrics and the baseline."""

import asyncio
from collections import Counter

import pytest

from upperhand.admin.arms import change_arm
from upperhand.admin.forget import forget
from upperhand.ledger.counters.facets import BY_USER, metric_code
from upperhand.ledger.counters.mirror import Mirror
from upperhand.ledger.users.states import Sweeper
from upperhand.policies import Counter as Column
from upperhand.runtime.health import health

AMOUNTS = {"reward_type": "amount", "max": 100}
BY_USER_ORDERS = AMOUNTS | {"rewards_by": "user"}
EVEN = {"arms": list("abcdefgh"), "policy": "even"}


def visits(visit, users=40, **fields):
    return [{"id": f"{visit}-{n}", "user": f"u{n}", **fields} for n in range(users)]


def arms_of(selections):
    return {selection["user"]: selection["arm"] for selection in selections}


def rewards_of(rig):
    return {outcome["id"]: outcome["reward"] for outcome in rig.published["outcomes"]}


async def stored_users(rig):
    return await rig.store.redis.hlen(rig.store.key("users"))


async def test_a_user_keeps_their_arm_over_kafka_and_http(make_rig):
    rig = await make_rig(sticky="1h", **EVEN)
    first = await rig.select(*visits(1))
    await rig.close(60_000)
    second, third = await rig.select(*visits(2)), await rig.over_http(*visits(3))

    assert arms_of(first) == arms_of(second) == arms_of(third)
    assert {(s.get("sticky"), s["propensity"]) for s in first} == {(None, 1 / 8)}
    assert {(s["sticky"], s["propensity"]) for s in second + third} == {(True, 1)}


async def test_visits_in_one_batch_and_at_two_selectors_at_once_agree(make_rig):
    rig = await make_rig(sticky="1h", **EVEN)
    one, other = rig.selector, await rig.another()
    answers = await asyncio.gather(
        rig.over_http(*visits(1), *visits(2), selector=one),
        rig.over_http(*visits(3), selector=other),
    )

    assert len({(s["user"], s["arm"]) for own in answers for s in own}) == 40
    assert sum("sticky" not in s for own in answers for s in own) == 40


async def test_an_arm_is_kept_from_the_last_request_on_and_then_freed(make_rig):
    rig = await make_rig(sticky="100s", **EVEN)
    await rig.select(*visits(1))
    await rig.close(90_000)
    await rig.select(*visits(2, users=10))
    await rig.close(150_000)
    await Sweeper().sweep(rig.session)

    assert await stored_users(rig) == 10
    assert [s.get("sticky", False) for s in await rig.select(*visits(3))] == [True] * 10 + [
        False
    ] * 30


async def test_a_kept_arm_changes_when_it_is_paused_or_not_eligible(make_rig):
    rig = await make_rig(sticky="1h")
    request = {"user": "u", "id": "1"}
    await rig.select(request | {"arms": ["a"]})
    [moved, kept] = await rig.select(request | {"id": "2", "exclude": ["a"]}, request | {"id": "3"})
    await change_arm(rig.kafka, "e", "b", "pause")
    await rig.session.catch_up()
    [back] = await rig.select(request | {"id": "4"})

    assert [(s["arm"], s.get("sticky")) for s in (moved, kept, back)] == [
        ("b", None),
        ("b", True),
        ("a", None),
    ]


@pytest.mark.parametrize("loss", ["wipe", "going back", "none"])
async def test_users_keep_their_arms_through_a_loss_and_a_rebuild(make_rig, loss):
    rig = await make_rig(sticky="1h", **EVEN)
    await rig.close(1000)
    go_back = await rig.snapshot()
    first = await rig.select(*visits(1))
    await rig.close(5000 if loss == "going back" else 600_000)
    await rig.checkpoint()
    if loss == "going back":
        await go_back()
    else:
        await rig.wipe() if loss == "wipe" else None
        await rig.rebuild()

    assert arms_of(await rig.select(*visits(2))) == arms_of(first)


async def test_a_sticky_user_is_given_no_guess_while_redis_is_away(make_rig):
    rig = await make_rig(sticky="1h")
    health.down("Redis", "it is away", seen_by="test")
    known, anonymous = await rig.over_http({"id": "1", "user": "u"}, {"id": "2"})

    assert (known["arm"], known["reason"]) == (None, "unavailable")
    assert anonymous["arm"] in "ab"


async def test_the_evidence_of_a_sticky_experiment_counts_users(make_rig):
    rig = await make_rig(sticky="1h", arms=["a"], metrics={"left": {}})
    for visit in range(3):
        await rig.select(*visits(visit, users=10), {"id": f"anonymous-{visit}"})
        for n in range(10):
            rig.append("impressions", {"id": f"{visit}-{n}"})
        for id_ in f"{visit}-0", f"{visit}-{visit + 1}", f"anonymous-{visit}":
            rig.append("rewards", {"id": id_})
        rig.append("rewards", {"id": f"{visit}-9", "metric": "left"})
        await rig.close(20_000 * (visit + 1))
    await rig.checkpoint()
    await rig.wipe()
    await rig.rebuild()
    rebuilt = (await Mirror.load(rig.store)).rosters["e"]

    columns = [Column.SELECTIONS, Column.PULLS, Column.REWARD_SUM]
    assert rebuilt.totals[0, columns].tolist() == [33, 33, 9]
    assert rebuilt.facet(BY_USER).totals[0, columns].tolist() == [13, 13, 7]
    left = metric_code("left")
    assert rebuilt.facet(left).totals[0, columns[1:]].tolist() == [33, 3]
    assert rebuilt.facet(BY_USER + left).totals[0, columns[1:]].tolist() == [13, 1]
    assert (await rig.status())["arms"]["a"]["mean"] == pytest.approx(7 / 13, abs=0.02)


async def test_an_erased_user_is_freed_and_is_kept_no_more(make_rig):
    rig = await make_rig(sticky="1h")
    await rig.select(*visits(1, users=2))
    await forget(rig.kafka, ["u0"])
    await rig.session.catch_up()
    await Sweeper().sweep(rig.session)
    again = await rig.select(*visits(2, users=2))

    assert [s.get("sticky") for s in again] == [None, True]
    assert await stored_users(rig) == 1


async def test_an_order_goes_to_the_users_latest_open_decision(make_rig):
    rig = await make_rig(**BY_USER_ORDERS)
    rig.append("rewards", {"user": "u", "reward": 1})
    for id_, time in ("1", 1000), ("2", 3000):
        await rig.close(time)
        await rig.select({"id": id_, "user": "u"})
    await rig.close(4000)
    await rig.select({"id": "1", "user": "u"})  # a repeat does not make it the latest
    for user, reward, time in ("u", 2, 2000), ("u", 4, 5000), ("v", 8, 5000), ("u", 16, 13_001):
        rig.append("rewards", {"user": user, "reward": reward}, time, partition=1)
    await rig.close(30_000)

    status = await rig.status()
    assert rewards_of(rig) == {"1": 2, "2": 4}
    assert (status["unmatched"], status["waiting"], status["open"]) == (3, 0, 0)
    assert not await rig.store.redis.exists(rig.session.mirror.ledger.key("index"))


async def test_a_copy_or_a_correction_of_an_order_follows_it_past_a_new_visit(make_rig):
    rig = await make_rig(**BY_USER_ORDERS)
    order = {"user": "u", "reward": 50, "reward_id": "o"}
    await rig.select({"id": "1", "user": "u"})
    rig.append("rewards", order)
    await rig.close(2000)
    assert await rig.total("reward_sum") == 50
    await rig.select({"id": "2", "user": "u"})
    rig.append("rewards", order)
    rig.append("rewards", order | {"reward": 40})
    await rig.close(30_000)

    assert rewards_of(rig) == {"1": 40}


@pytest.mark.parametrize("is_wiped", [False, True])
async def test_a_rebuild_matches_orders_as_they_were_matched(make_rig, is_wiped):
    rig = await make_rig(**BY_USER_ORDERS)
    await rig.over_http({"id": "1", "user": "u"})
    await rig.selector.batcher.publish()
    await rig.select({"id": "2", "user": "gone"})
    await rig.close(1000)
    for user, reward in ("u", 5), ("gone", 7), ("nobody", 9):
        rig.append("rewards", {"user": user, "reward": reward})
    await rig.close(3000)
    await forget(rig.kafka, ["gone"])
    await rig.checkpoint()
    await rig.wipe() if is_wiped else None
    await rig.rebuild()
    await rig.close(30_000)

    assert rewards_of(rig) == {"1": 5, "2": 7}
    assert (await rig.total("reward_sum"), (await rig.status())["unmatched"]) == (12, 1)


async def test_a_refund_lowers_an_amount_but_not_below_nothing(make_rig):
    rig = await make_rig(**AMOUNTS)
    sums = {"1": [80, 80, -70], "2": [-10, 30], "3": [10, -30]}
    await rig.select(*({"id": id_} for id_ in sums))
    for id_, rewards in sums.items():
        for reward in rewards:
            rig.append("rewards", {"id": id_, "reward": reward})
    await rig.close(30_000)

    assert rewards_of(rig) == {"1": 90, "2": 20, "3": 0}
    assert await rig.total("reward_sum") == 110


async def test_a_metric_counts_toward_itself_alone(make_rig):
    metrics = {"left": {"better": "lower"}, "tip": {"reward_type": "amount", "max": 5}}
    rig = await make_rig(metrics=metrics, arms=["a"], **AMOUNTS)
    await rig.select({"id": "1"}, {"id": "2"})
    for reward in [
        {"id": "1", "reward": 30, "reward_id": "x"},
        {"id": "1", "metric": "tip", "reward": 4, "reward_id": "x"},
        {"id": "1", "metric": "tip", "reward": 4},
        {"id": "2", "metric": "left"},
        {"id": "2", "metric": "left"},
        {"id": "2", "metric": "lift"},
    ]:
        rig.append("rewards", reward)
    await rig.close(30_000)

    assert [(o["reward"], o["metrics"]) for o in rig.published["outcomes"]] == [
        (30, {"left": 0, "tip": 5}),
        (0, {"left": 1, "tip": 0}),
    ]
    assert "unknown metric 'lift'" in rig.published["rejected"][0]["reason"]


async def test_new_fields_are_ignored_where_their_feature_is_off(make_rig):
    rig = await make_rig()
    await rig.select({"id": "1", "context": [{"any": "shape"}], "default": {}, "count": "many"})
    rig.append("impressions", {"id": "1", "slate": 3, "positions": "top", "context": {"k": "v"}})
    rig.append("rewards", {"id": "1", "metric": "clicks", "position": "left"})
    await rig.close(30_000)

    [outcome] = rig.published["outcomes"]
    assert outcome["reward"] == 1
    assert not outcome.keys() & {"context", "metrics", "position"}


async def test_a_user_who_is_first_named_on_the_reward_is_kept(make_rig):
    rig = await make_rig()
    await rig.select({"id": "1"})
    rig.append("rewards", {"id": "1", "user": "u"})
    await rig.close(30_000)

    assert rig.published["outcomes"][0]["user"] == "u"


async def test_in_shadow_everyone_gets_the_callers_arm_and_a_suggestion(make_rig):
    rig = await make_rig(baseline="request", holdout=1.0, count_on="selection")
    selections = await rig.select(*visits(1, default="b"), {"id": "none"})
    await rig.close(30_000)

    for messages in selections, rig.published["outcomes"]:
        assert {(m["arm"], m["propensity"], m["policy"]) for m in messages} == {
            ("b", 1, "baseline")
        }
        assert {m["suggested"] for m in messages} == {"a", "b"}
    assert "`default`" in rig.published["rejected"][0]["reason"]


@pytest.mark.parametrize("sticky", [{}, {"sticky": "1h"}])
async def test_a_rollout_moves_users_one_way(make_rig, sticky):
    rig, held_out = await make_rig(baseline="a", holdout=1.0, **EVEN, **sticky), []
    for share in 1.0, 0.6, 0.2:
        await rig.restart(holdout=share)
        selections = await rig.select(*visits(share, users=200))
        held_out.append({s["user"] for s in selections if s.get("holdout")})
        assert {s["arm"] for s in selections if s.get("holdout")} == {"a"}

    assert held_out[0] > held_out[1] > held_out[2]
    assert len({s["arm"] for s in selections}) == 8


async def test_the_holdout_gets_an_even_split_where_the_baseline_cannot_be_shown(make_rig):
    rig = await make_rig(arms=["a", "b", "c"], baseline="a", holdout=1.0)
    selections = await rig.select(*visits(1, exclude=["a"]))

    assert Counter((s["arm"], s["propensity"]) for s in selections).keys() == {
        ("b", 0.5),
        ("c", 0.5),
    }


async def test_a_rebuild_does_not_give_a_closed_decisions_order_to_one_that_waited(make_rig):
    """The earlier request is on a partition that is read much later."""
    rig = await make_rig(**BY_USER_ORDERS, window="1s")
    rig.append("requests", {"id": "held up", "user": "u"}, partition=1)
    rig.now += 1000
    rig.append("requests", {"id": "prompt", "user": "u"})
    await rig.read({key: (0, end) for key, end in rig.ends().items() if key.partition == 0})
    rig.append("rewards", {"user": "u", "reward": 5})
    await rig.close(20_000)
    await rig.checkpoint()
    await rig.rebuild()
    await rig.close(30_000)

    assert (rewards_of(rig), await rig.total("reward_sum")) == ({"prompt": 5}, 5)


async def test_a_rebuild_does_not_give_an_order_to_a_decision_that_was_answered_late(make_rig):
    rig = await make_rig(**BY_USER_ORDERS)
    rig.append("requests", {"id": "late", "user": "u"})
    rig.now += 99_000
    await rig.selector.ends.note(rig.session)
    await rig.read()
    rig.append("requests", {"id": "prompt", "user": "u"}, 98_000)
    rig.now += 5000
    await rig.read()
    rig.append("rewards", {"user": "u", "reward": 5})
    rig.now += 1
    await rig.close(111_000)
    await rig.checkpoint()
    await rig.rebuild()
    await rig.close(130_000)

    assert (rewards_of(rig), await rig.total("reward_sum")) == ({"prompt": 5}, 5)
