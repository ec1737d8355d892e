"""Where users, metrics and slates meet outages, changed settings and odd messages."""

import pytest

from tests.ledger.test_users import BY_USER_ORDERS, rewards_of, stored_users, visits
from upperhand.ledger.counters.facets import BY_USER, metric_code
from upperhand.ledger.counters.mirror import Mirror
from upperhand.ledger.users.states import Sweeper
from upperhand.policies import Counter
from upperhand.runtime.health import health

LEFT = metric_code("left")


async def pulls_and_sum(rig, code):
    totals = (await Mirror.load(rig.store)).rosters["e"].facet(code).totals
    return totals[:, [Counter.PULLS, Counter.REWARD_SUM]].sum(axis=0).tolist()


def reward_all(rig, selections, **fields):
    for selection in selections:
        rig.append("rewards", {"id": selection["id"], **fields})


async def test_a_default_that_was_given_while_redis_was_away_is_counted(make_rig):
    rig = await make_rig(baseline="request", holdout=1.0, count_on="selection")
    health.down("Redis", "it is away", seen_by="test")
    [selection] = await rig.over_http({"id": "1", "default": "b"})
    health.up("Redis", seen_by="test")
    await rig.selector.batcher.publish()
    await rig.close(30_000)

    assert (selection["reason"], rig.published["rejected"]) == ("unavailable", [])
    assert [outcome["arm"] for outcome in rig.published["outcomes"]] == ["b"]


async def test_the_rewards_of_a_default_weigh_as_little_after_a_rebuild(make_rig):
    means = []
    for is_rebuilt in False, True:
        rig = await make_rig(baseline="request", holdout=0.5, count_on="selection", arms=["a"])
        selections = await rig.select(*visits(1, users=100, default="a"))
        await rig.close(1000)
        await rig.checkpoint()
        await rig.rebuild() if is_rebuilt else None
        await rig.close(2000)
        reward_all(rig, [s for s in selections if s.get("holdout")])
        await rig.close(30_000)
        means.append((await rig.status())["arms"]["a"]["mean"])

    assert means[1] == pytest.approx(means[0], abs=0.02)


@pytest.mark.parametrize("sticky", [{}, {"sticky": "1h"}])
async def test_a_metric_that_is_added_counts_only_what_it_has_pulls_for(make_rig, sticky):
    rig = await make_rig(count_on="selection", **sticky)
    earlier = await rig.select(*visits(1, users=5))
    await rig.close(1000)
    await rig.restart(metrics={"left": {}})
    later = await rig.select(*visits(2, users=7))
    reward_all(rig, earlier + later, metric="left")
    await rig.close(30_000)

    assert await pulls_and_sum(rig, LEFT) == [7, 7]
    assert await pulls_and_sum(rig, BY_USER + LEFT) == [2 * len(sticky)] * 2
    assert sum("metrics" in outcome for outcome in rig.published["outcomes"]) == 7


async def test_turning_sticky_on_leaves_open_decisions_out_of_its_evidence(make_rig):
    rig = await make_rig(count_on="selection")
    earlier = await rig.select(*visits(1))
    await rig.close(1000)
    await rig.restart(sticky="1h")
    later = await rig.select(*visits(2, users=2))
    reward_all(rig, earlier + later[:1])
    await rig.close(30_000)

    assert await pulls_and_sum(rig, BY_USER) == [2, 1]
    assert await rig.total("reward_sum") == 41


async def test_a_reward_counts_for_its_user_though_their_arm_has_expired(make_rig):
    rig = await make_rig(count_on="selection", sticky="2s")
    selections = await rig.select(*visits(1))
    await rig.close(6000)
    await Sweeper().sweep(rig.session)
    reward_all(rig, selections[:20])
    await rig.close(30_000)
    await Sweeper().sweep(rig.session)

    assert await pulls_and_sum(rig, BY_USER) == [40, 20]
    assert await stored_users(rig) == 0


async def test_a_loyal_user_counts_once_for_a_metric_however_long_ago_it_was(make_rig):
    rig = await make_rig(count_on="selection", sticky="100s", metrics={"left": {}})
    for visit in range(4):
        selections = await rig.select(*visits(visit, users=3))
        reward_all(rig, selections * (visit in (0, 3)), metric="left")
        await rig.close(80_000 * (visit + 1))
        await Sweeper().sweep(rig.session)
    await rig.close(500_000)
    await Sweeper().sweep(rig.session)

    assert await pulls_and_sum(rig, BY_USER + LEFT) == [3, 3]
    assert await stored_users(rig) == 0


async def test_a_user_who_clicks_again_after_a_wipe_counts_once(make_rig):
    rig = await make_rig(count_on="selection", sticky="1h", metrics={"left": {}})
    for visit, clicks in (1, 30), (2, 35):
        selections = await rig.select(*visits(visit))
        reward_all(rig, selections[:clicks])
        reward_all(rig, selections[: clicks - 20], metric="left")
        await rig.close(60_000 * visit)
        await rig.checkpoint()
        await rig.wipe()
        await rig.rebuild()

    assert await pulls_and_sum(rig, BY_USER) == [40, 35]
    assert await pulls_and_sum(rig, BY_USER + LEFT) == [40, 15]


async def test_an_order_finds_its_decision_behind_repeats_and_strays(make_rig):
    rig = await make_rig(**BY_USER_ORDERS)
    for time, id_ in (1000, "older"), (2000, "latest"):
        await rig.select({"id": id_, "user": "u"}, {"id": f"v-{id_}", "user": "v"})
        await rig.close(time)
    for n in range(20):
        rig.append("impressions", {"id": "older", "user": "u"}, 2000 + n)
        rig.append("impressions", {"id": f"no decision {n}", "user": "v"})
    for user in "uv":
        rig.append("rewards", {"user": user, "reward": 5}, 3000)
    await rig.close(30_000)

    assert rewards_of(rig) == {"older": 0, "latest": 5, "v-latest": 5}


async def test_an_impression_that_echoes_the_arm_keeps_the_rest_of_the_slate(make_rig):
    rig = await make_rig(slate=3, arms=list("abcd"))
    [selection] = await rig.select({"id": "1"})
    rig.append("impressions", {"id": "1", "arm": selection["arm"], "positions": [1, 2, 3]})
    rig.append("rewards", {"id": "1", "position": 2})
    await rig.close(30_000)

    assert [outcome["reward"] for outcome in rig.published["outcomes"]] == [0, 1, 0]


ODD_VALUES = [
    *(None, 0, -1, 2, 50, 51, 2**70, 1.0, 1.5, 1e300, True, "", "1", "a", "new", "left", "x" * 300),
    *([], [[]], [None], [1, 1], [50], [0], ["a", "new"], [1, "1"], [2**70], [1.5]),
    *({}, {"k": 2**70}, {"k": [1.5]}, {"k": {}}, {"": None}, {"k": 1e308}),
]


@pytest.mark.parametrize(
    "settings", [{"slate": 3}, {"baseline": "request", "sticky": "1h"}], ids=["slate", "sticky"]
)
async def test_odd_values_are_used_or_rejected_and_every_pull_is_logged(make_rig, settings):
    settings = settings | {"arms": None, "holdout": 0.5, "context": True, "metrics": {"left": {}}}
    rig = await make_rig(**BY_USER_ORDERS, **settings)
    for field in "count", "default", "context", "positions", "slate", "position", "metric", "arm":
        for n, value in enumerate(ODD_VALUES):
            user, odd = {"user": f"u{n % 7}"}, {field: value}
            own = user | {"id": f"{field}-{n}"}
            rig.append("requests", own | {"default": "a"} | odd)
            rig.append("impressions", own | odd)
            rig.append("rewards", own | {"reward": 1, "position": 1} | odd)
            rig.append("rewards", user | {"reward": 1, "arm": "a"} | odd)
    await rig.read()
    await rig.close(30_000)

    status = await rig.status()
    assert (status["open"], status["waiting"]) == (0, 0)
    assert await rig.total("pulls") == len(rig.published["outcomes"]) > 0
