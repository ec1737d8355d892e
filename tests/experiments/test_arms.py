import pytest

from tests.experiments.traffic import counts, play
from upperhand.admin import experiments as admin
from upperhand.admin.arms import set_arm
from upperhand.control.records import ArmRecord
from upperhand.runtime import limits
from upperhand.runtime.errors import Conflict

OPEN = {"arms": None}


def arms_of(selections):
    return {selection["arm"] for selection in selections}


async def test_a_removed_arm_collects_its_feedback_and_then_frees_its_place(newsroom, monkeypatch):
    monkeypatch.setattr(limits, "ARMS_IN_EXPERIMENT", 2)
    rig = await newsroom()
    await play(rig, "e", 30, clicked="a", arms=["a"])
    await rig.select({"id": "open", "arms": ["a"]})
    await rig.session.mirror.compact(rig.now)
    with pytest.raises(Conflict, match="already has 2 arms"):
        await set_arm(rig.session, "e", "c", "add")
    assert await set_arm(rig.session, "e", "a", "remove") == 1
    assert await set_arm(rig.session, "e", "c", "add") == 2
    await set_arm(rig.session, "e", "c", "remove")
    rig.append("impressions", {"id": "open", "arm": "a"})
    assert arms_of(await play(rig, "e", 10)) == {"b"}
    arm = (await rig.status())["arms"]["a"]
    assert (arm["state"], arm["pulls"]) == ("removed", 31)

    for time in 1000, 30_000:
        await rig.tick(time)
    await rig.restart()
    assert list((await rig.status())["arms"]) == ["b"]
    await set_arm(rig.session, "e", "d", "add")
    assert len(rig.session.mirror.rosters["e"].arms) == 3
    await play(rig, "e", 4, arms=["d"])
    await rig.checkpoint()
    for _ in range(2):
        status = await rig.status()
        assert counts(status) == {"d": (4, 4, 0), "b": (10, 10, 0)}
        assert status["arms"]["d"]["mean"] == 0
        await rig.wipe()
        await rig.rebuild()


async def test_messages_do_not_bring_a_removed_arm_back_but_adding_it_does(newsroom):
    rig = await newsroom(OPEN)
    await play(rig, "e", 5, arms=["a"])
    await set_arm(rig.session, "e", "a", "remove")
    await rig.tick(1000)
    for time in 15_000, 30_000, 31_000:
        await rig.tick(time)
        rig.append("impressions", {"id": f"late {time}", "arm": "a"})
        assert arms_of(await play(rig, "e", 5, arms=["a", "b"])) == {"b"}
        assert rig.published["rejected"].pop()["reason"] == "experiment 'e' has no arm 'a'"
        if time == 30_000:
            await rig.checkpoint()
            await rig.wipe()
            await rig.rebuild()
    await set_arm(rig.session, "e", "a", "add")
    assert arms_of(await play(rig, "e", 1, arms=["a"])) == {"a"}
    assert counts(await rig.status())["a"] == (1, 1, 0)


async def test_a_catalogue_that_keeps_growing_keeps_only_its_recent_arms(newsroom):
    rig = await newsroom(OPEN | {"retire_after": "100s"})
    await set_arm(rig.session, "e", "paused", "pause")
    await set_arm(rig.session, "e", "by hand", None, {"brand": "x"})
    for day in range(40):
        arms = ["evergreen", *(f"{day}-{n}" for n in range(5))]
        assert None not in arms_of(await play(rig, "e", 6, arms=arms))
        await rig.tick(20_000 * (day + 1))
    status = await rig.status()
    assert {"paused", "evergreen", "36-0"} <= status["arms"].keys()
    assert not {"by hand", "0-0", "25-0"} & status["arms"].keys()
    assert len(rig.session.mirror.rosters["e"].arms) < 60
    assert [r.arm for r in rig.session.control.state.all_of(ArmRecord)] == ["paused"]
    logged = [outcome["arm"] for outcome in rig.published["outcomes"]]
    assert len(logged) == 240
    assert all(arm["pulls"] == logged.count(name) for name, arm in status["arms"].items())


async def test_an_arm_that_is_named_again_in_time_keeps_its_statistics(newsroom):
    rig = await newsroom(OPEN | {"retire_after": "100s", "window": "60s"})
    await play(rig, "e", 3, clicked=["old"], arms=["old"])
    time = 0
    while (await rig.status())["arms"]["old"]["state"] == "in_play":
        await play(rig, "e", 1, arms=["other"])
        await rig.tick(time := time + 20_000)
        assert time < 200_000
    assert arms_of(await play(rig, "e", 1, arms=["old"])) == {"old"}
    assert counts(await rig.status())["old"] == (4, 4, 3)


@pytest.mark.parametrize("traffic", ["none", "with no lists"])
async def test_arms_that_nothing_has_passed_over_are_not_retired(newsroom, traffic):
    rig = await newsroom(OPEN | {"retire_after": "100s"})
    await play(rig, "e", 1, arms=["a", "b"])
    for time in range(20_000, 400_000, 20_000):
        await rig.tick(time)
        await play(rig, "e", int(traffic != "none"))
    for time in 400_000, 410_000:
        await play(rig, "e", 1, arms=["a"])
        await rig.tick(time)
    assert {arm["state"] for arm in (await rig.status())["arms"].values()} == {"in_play"}


async def test_at_the_limit_a_request_is_answered_and_room_is_made(newsroom, monkeypatch):
    monkeypatch.setattr(limits, "ARMS_IN_EXPERIMENT", 10)
    rig = await newsroom(OPEN)
    await play(rig, "e", 1, arms=list("0123456789"))
    request = {"id": "full", "arms": ["new", "0"]}
    assert arms_of(await rig.select(request) + await rig.over_http(request | {"id": 2})) == {"0"}
    await rig.tick(1000)
    assert arms_of(await play(rig, "e", 1, arms=["new"])) == {"new"}


async def test_the_winner_can_be_neither_paused_nor_removed(newsroom):
    rig = await newsroom()
    await admin.conclude(rig.session, "e", "b")
    for change in "pause", "remove":
        with pytest.raises(Conflict, match="winner"):
            await set_arm(rig.session, "e", "b", change)
