from itertools import count

import pytest

from upperhand.admin.arms import set_arm
from upperhand.control.changes import changes_of
from upperhand.runtime.errors import BadInput
from upperhand.selector.guardrails import Guardrails
from upperhand.selector.metric_gauges import MetricGauges

LEAVING = {"better": "lower", "tolerance": 0.2}
SHOP = {"arms": ["a", "b"], "count_on": "selection", "policy": "even", "window": "1h"}
SHOP |= {"metrics": {"left": LEAVING}}
IDS = count()


async def visit(rig, rates, visitors=400, clicks=(), **request):
    """Then a few seconds pass, and the selector tests its guardrails. Returns the arms shown."""
    requests = [{"id": n, "user": n, **request} for _, n in zip(range(visitors), IDS, strict=False)]
    by_arm = {}
    for selection in await rig.select(*requests):
        by_arm.setdefault(selection["arm"], []).append(selection["id"])
    for arm, ids in by_arm.items():
        for metric, rate in rates.get(arm, {}).items():
            for own in ids[: round(rate * len(ids))]:
                rig.append("rewards", {"id": own, "metric": metric})
        for own in ids[::2] if arm in clicks else ():
            rig.append("rewards", {"id": own})
    await rig.read()
    await watch(rig)
    return {arm: len(ids) for arm, ids in by_arm.items()}


async def watch(rig):
    rig.now += 5000
    await rig.selector.upkeep.review(rig.session)
    await Guardrails(rig.selector.upkeep).watch(rig.session)


async def states(rig):
    return [arm["state"] for arm in (await rig.status())["arms"].values()]


HARMFUL = {"a": {"left": 0.5}, "b": {"left": 0.1}}


@pytest.mark.parametrize("sticky", [None, "30d"])
async def test_a_harmful_arm_is_paused_with_its_metric_and_a_reason(make_rig, sticky):
    rig = await make_rig(**SHOP | {"sticky": sticky})
    await visit(rig, HARMFUL)
    a, b = (await rig.status())["arms"].values()
    assert (a["state"], a["paused_by"], "paused_by" in b) == ("paused", "left", False)
    assert "about 5 times that of the other arms" in a["paused_reason"]
    assert (a["metrics"]["left"]["sum"], a["metrics"]["left"]["mean"]) == (100, pytest.approx(0.5))
    assert a["reward_sum"] == 0
    assert await visit(rig, {}) == {"b": 400}

    control = rig.session.control.state
    assert changes_of(control, "e")[-1].by == "guardrail"
    samples = MetricGauges(rig.session.running["e"], {"a": 0, "b": 1}, control).samples()
    series = {(metric.name, labels): value for metric, labels, value in samples}
    assert series["upperhand_guardrail_paused", ("e", "a", "left")] == 1
    assert series["upperhand_metric_sum", ("e", "b", "left")] == 20


async def test_the_last_arm_stays_though_each_arm_is_harmful_in_its_own_way(make_rig):
    rig = await make_rig(**SHOP | {"metrics": {"left": LEAVING, "complained": LEAVING}})
    await visit(rig, {"a": {"left": 0.5}, "b": {"complained": 0.4}})
    await watch(rig)
    assert await states(rig) == ["paused", "in_play"]


async def test_an_arm_that_a_person_resumed_is_paused_again_only_on_new_evidence(make_rig):
    rig = await make_rig(**SHOP | {"floor": 1})
    await visit(rig, HARMFUL)
    await visit(rig, {})
    await set_arm(rig.session, "e", "a", "resume")
    await rig.restart()
    for _ in range(3):
        await visit(rig, {"a": {"left": 0.1}, "b": {"left": 0.1}})
    assert await states(rig) == ["in_play", "in_play"]
    assert "paused_by" not in (await rig.status())["arms"]["a"]
    for _ in range(2):
        await visit(rig, HARMFUL)
    assert await states(rig) == ["paused", "in_play"]


async def test_a_pause_outlives_a_wipe_and_a_person_can_take_it_over(make_rig):
    rig = await make_rig(**SHOP)
    await visit(rig, HARMFUL)
    await rig.wipe()
    await rig.rebuild()
    await rig.restart()
    assert (await rig.status())["arms"]["a"]["paused_by"] == "left"
    await set_arm(rig.session, "e", "a", "pause")
    await watch(rig)
    a = (await rig.status())["arms"]["a"]
    assert (a["state"], "paused_by" in a) == ("paused", False)


async def test_the_baseline_arm_is_never_paused(make_rig):
    rig = await make_rig(**SHOP | {"baseline": "a"})
    await visit(rig, HARMFUL)
    assert await states(rig) == ["in_play", "in_play"]


async def test_arms_that_the_callers_rules_gave_to_other_audiences_are_not_paused(make_rig):
    rig = await make_rig(**SHOP | {"baseline": "request", "holdout": 1})
    for arm in "abab":
        rig.now -= 5000  # so that both arms share a period
        await visit(rig, HARMFUL, default=arm)
    await watch(rig)
    await rig.restart(holdout=0.5)
    await visit(rig, {}, default="a")
    assert await states(rig) == ["in_play", "in_play"]


@pytest.mark.parametrize("floor", [None, 0.01])
async def test_a_favourite_under_suspicion_shares_the_traffic_unless_floor_is_set(make_rig, floor):
    rig = await make_rig(**SHOP | {"policy": "ucb", "floor": floor})
    for _ in range(3):
        await visit(rig, {}, clicks="a")
    await visit(rig, {"a": {"left": 0.02}}, clicks="a")
    assert (await rig.status())["arms"]["a"].get("suspected_by") == (None if floor else "left")
    assert ((await visit(rig, {}, clicks="a"))["a"] < 250) == (floor is None)


async def test_a_metric_may_change_its_tolerance_but_not_its_scale(make_rig):
    rig = await make_rig(**SHOP)
    await rig.restart(metrics={"left": {"tolerance": 0.5}, "new": {}})
    with pytest.raises(BadInput, match=r"metrics\.left has another reward_type or max"):
        await rig.restart(metrics={"left": {"reward_type": "amount", "max": 5}})
