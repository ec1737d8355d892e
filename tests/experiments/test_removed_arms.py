"""Arms that were removed and freed, under sticky users and slates."""

from tests.ledger.test_features_together import pulls_and_sum, reward_all
from tests.ledger.test_users import visits
from upperhand.admin.arms import change_arm
from upperhand.ledger.admission import GIVEN_HEADER
from upperhand.ledger.counters.facets import BY_USER
from upperhand.ledger.users.states import Sweeper
from upperhand.messages import to_time
from upperhand.runtime.health import health


async def remove_and_free(rig, arm):
    await change_arm(rig.kafka, "e", arm, "remove")
    for time in 1000, 20_000, 40_000, 50_000:
        await rig.tick(time)
    assert arm not in rig.session.mirror.rosters["e"].numbers


async def test_the_users_of_a_freed_arm_start_afresh_when_it_comes_back(newsroom):
    rig = await newsroom({"sticky": "1h", "count_on": "selection"})
    await rig.select(*visits("a", 5, arms=["a"]), {"id": "b", "user": "loyal", "arms": ["b"]})
    await remove_and_free(rig, "a")
    await Sweeper().sweep(rig.session)
    await change_arm(rig.kafka, "e", "a", "add")
    await rig.tick(51_000)
    reward_all(rig, await rig.select(*visits(2, 5, arms=["a"])))
    [loyal] = await rig.select({"id": "again", "user": "loyal"})

    assert await pulls_and_sum(rig, BY_USER) == [6, 5]
    assert loyal["sticky"]


async def test_a_removed_arm_is_not_offered_while_redis_is_away(newsroom):
    rig = await newsroom({"slate": 3, "arms": None})
    await rig.select({"id": "1", "arms": ["a"]})
    await remove_and_free(rig, "a")
    health.down("Redis", "it is away", seen_by="test")
    [selection] = await rig.over_http({"id": "2", "arms": ["a", "x"]})

    assert [place["arm"] for place in selection["slate"]] == ["x"]


async def test_a_repeat_of_a_given_slate_with_a_freed_arm_is_answered(newsroom):
    rig = await newsroom({"slate": 2, "arms": None, "count_on": "selection"})
    [first] = await rig.select({"id": "1", "arms": ["a"]})
    await remove_and_free(rig, "a")
    slate = [{"arm": arm, "propensity": 0.5} for arm in "xa"]
    given = first | {"id": "2", "arm": "x", "slate": slate, "time": to_time(rig.now)}
    rig.append("requests", given, headers=[GIVEN_HEADER])
    await rig.read()
    [repeat] = await rig.select({"id": "2"})
    await rig.tick(70_000)

    assert (repeat["arm"], repeat["reason"]) == (None, "paused")
    assert [o["arm"] for o in rig.published["outcomes"] if o["id"] == "2"] == ["x"]
    assert await rig.total("pulls") == 1
