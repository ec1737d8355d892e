import pytest

from tests.experiments.traffic import answers, counts, play
from upperhand.admin import experiments as admin
from upperhand.control.changes import changes_of
from upperhand.control.follower import read_control
from upperhand.control.records import Archive, Stage
from upperhand.recovery.checkpoints import read_counts
from upperhand.recovery.rebuild import Rebuild
from upperhand.runtime.errors import Conflict

XY = {"arms": ["x", "y"]}
WON = {("y", 1, "concluded")}


def actions(rig, name):
    return [(c.action, c.by) for c in changes_of(rig.session.control.state, name)]


async def archive_and_free(rig, name, at=0):
    await admin.archive(rig.session, name)
    for time in 13_000, 20_000:
        await rig.tick(at + time)
    assert name not in {roster.name for roster in rig.session.mirror.numbered.values()}


async def test_a_concluded_experiment_answers_with_its_leader_and_opens_nothing(newsroom):
    rig = await newsroom(policy="even")
    await play(rig, "t-1", 40, clicked="y", **XY)
    [still_open] = await rig.select({"experiment": "t-1", "id": "open", "arms": ["x"]})
    assert await admin.conclude(rig.session, "t-1") == "y"
    before = await rig.status("t-1")
    assert (before["state"], before["winner"]) == ("concluded", "y")

    assert answers(await play(rig, "t-1", 3, clicked="y", arms=["x", "new"])) == WON
    assert answers(await rig.over_http({"experiment": "t-1", "id": "http"})) == WON
    rig.append("impressions", {"experiment": "t-1", "id": still_open["id"]})
    await rig.tick(30_000)
    after = await rig.status("t-1")
    assert counts(after)["y"] == counts(before)["y"] and list(after["arms"]) == ["x", "y"]
    assert after["arms"]["x"]["pulls"] == before["arms"]["x"]["pulls"] + 1

    await play(rig, "t-1", 3, clicked="y")
    later = await rig.status("t-1")
    assert (later["waiting"], later["unmatched"]) == (0, after["unmatched"])


async def test_feedback_counts_on_a_selector_that_has_not_heard_of_the_reopening(newsroom):
    rig = await newsroom({"arms": ["a"]})
    await admin.conclude(rig.session, "e", "a")
    await rig.tick(30_000)
    other = await rig.another()
    await admin.reopen(other.session, "e")
    rig.append("impressions", {"id": 1, "arm": "a"})
    await rig.read()
    assert await rig.total("pulls") == 1


async def test_the_rule_concludes_a_clear_test_and_not_again_after_reopening(newsroom):
    rig = await newsroom(policy="even", conclude_within=0.05)
    await play(rig, "t-clear", 80, clicked="y", **XY)
    await play(rig, "t-close", 80, **XY)
    for time in 1000, 2000, 3000:
        await rig.tick(time)
    assert [(await rig.status(name))["winner"] for name in ("t-clear", "t-close")] == ["y", None]

    await admin.reopen(rig.session, "t-clear")
    for time in 4000, 20_000:
        await rig.tick(time)
    assert (await rig.status("t-clear"))["state"] == "running"
    await admin.set_experiment(rig.session, "t-clear", {"conclude_within": 0.05})
    for time in 21_000, 40_000:
        await rig.tick(time)
    concluded = ("concluded", "conclude_within")
    assert actions(rig, "t-clear") == [
        ("created", "template"),
        concluded,
        ("reopened", "admin"),
        concluded,
    ]


async def test_archiving_keeps_the_totals_and_frees_the_rest(newsroom):
    rig = await newsroom(policy="even")
    await play(rig, "e", 1)
    await rig.tick(0)
    keys = set(await rig.keys())
    await play(rig, "t-1", 40, clicked="y", **XY)
    [last] = await rig.select({"experiment": "t-1", "id": "last", "arms": ["x"]})
    await rig.checkpoint()
    await admin.archive(rig.session, "t-1")
    await rig.tick(5000)
    rig.append("impressions", {"experiment": "t-1", "id": last["id"]})
    await rig.read()
    before = await rig.status("t-1")
    assert sum(arm["pulls"] for arm in before["arms"].values()) == 41

    await archive_and_free(rig, "t-1")
    assert {key.rpartition(b":")[2] for key in set(await rig.keys()) - keys} <= {
        b"archives",
        b"free",
    }
    assert "t-1" not in rig.session.experiments and "t-1" not in await read_counts(rig.kafka)
    state = rig.session.control.state
    assert [type(record) for record in state if "t-1" in record.key] == [Archive]
    assert len(state.archives["t-1"].remains) < 400

    async def check():
        after = await rig.status("t-1")
        assert (after["state"], after["winner"], after["outcomes"]) == ("archived", "y", 41)
        assert counts(after) == counts(before)
        assert answers(await play(rig, "t-1", 2, clicked="y")) == WON
        both = await rig.over_http({"id": "mixed"}, {"experiment": "t-1", "id": "mixed"})
        assert both[0]["experiment"] == "e" and answers(both[1:]) == WON
        assert not rig.published["rejected"] and "t-1" not in rig.session.mirror.rosters

    await check()
    await rig.restart()
    await check()
    await rig.wipe()
    await rig.rebuild()
    await rig.restart()
    await check()
    assert actions(rig, "t-1") == [("created", "template"), ("archived", "admin")]


async def test_a_number_that_is_used_again_starts_from_nothing_in_every_mirror(newsroom):
    rig = await newsroom()
    await play(rig, "t-old", 9, clicked="xy", **XY)
    await rig.session.mirror.compact(rig.now)
    behind, number = await rig.another(), rig.session.running["t-old"].number
    await behind.upkeep.announce(behind.session, alive=False)
    await play(rig, "t-old", 9, clicked="xy", **XY)
    await archive_and_free(rig, "t-old")
    await play(rig, "t-new", 3, arms=["z"])
    assert rig.session.running["t-new"].number == number

    await behind.session.catch_up()
    await behind.session.follow_control()
    assert set(behind.session.experiments) == {"e", "t-new"}
    for mirror in rig.session.mirror, behind.session.mirror:
        roster = mirror.rosters["t-new"]
        assert roster.totals[:, 0].tolist() == [3] and roster.tallies.sum() == 3
    for _ in range(2):
        status = await rig.status("t-new")
        assert (counts(status), status["open"], status["outcomes"]) == ({"z": (3, 3, 0)}, 3, 0)
        await rig.session.mirror.compact(rig.now)


async def test_a_failover_does_not_bring_an_archived_experiment_back(newsroom):
    rig = await newsroom()
    await play(rig, "t-1", 4, clicked="y", arms=["y"])
    await rig.tick(11_000)
    go_back = await rig.snapshot()
    await archive_and_free(rig, "t-1", at=11_000)
    await go_back()
    assert answers(await play(rig, "t-1", 1)) == WON
    await play(rig, "e", 1)
    for time in 40_000, 50_000:
        await rig.tick(time)
    assert [roster.name for roster in rig.session.mirror.numbered.values()] == ["e"]
    assert counts(await rig.status("t-1")) == {"y": (4, 4, 4)}


async def test_an_idle_experiment_is_archived_and_a_busy_one_is_not(newsroom):
    rig = await newsroom(archive_after="60s")
    await play(rig, "t-idle", 2, arms=["y"])
    for time in range(0, 100_000, 10_000):
        await rig.over_http({"experiment": "t-busy", "id": time, "arms": ["y"]})
        await rig.tick(time)
        if time == 60_000:
            assert (await rig.status("t-idle"))["state"] == "running"
    assert (await rig.status("t-busy"))["state"] == "running"
    assert actions(rig, "t-idle")[-1] == ("archived", "archive_after")
    assert answers(await play(rig, "t-idle", 1)) == WON


async def test_the_file_does_not_bring_back_its_archived_experiment_but_reopening_does(newsroom):
    rig = await newsroom({"policy": "even"})
    await play(rig, "e", 60, clicked="b")
    before = await rig.status()
    await archive_and_free(rig, "e")
    await rig.restart()
    await rig.selector.upkeep.keep_file_in_force(rig.session)
    assert answers(await play(rig, "e", 1)) == {("b", 1, "concluded")}
    with pytest.raises(Conflict, match="archived"):
        await admin.conclude(rig.session, "e", "a")

    await admin.reopen(rig.session, "e")
    await rig.restart()
    after = await rig.status()
    assert counts(after) == counts(before) and after["outcomes"] == 60
    assert after["arms"]["b"]["probability_best"] > 0.99
    await play(rig, "e", 5)
    await rig.rebuild()
    await rig.restart()
    assert await rig.total("pulls") == 65


async def test_one_with_no_arm_is_archived_with_no_winner(newsroom):
    rig = await newsroom()
    await admin.set_experiment(rig.session, "t-1", {})
    with pytest.raises(Conflict, match="no leader"):
        await admin.conclude(rig.session, "t-1")
    assert await admin.archive(rig.session, "t-1") is None
    assert answers(await play(rig, "t-1", 1, **XY)) == {(None, None, "concluded")}
    await archive_and_free(rig, "t-1")
    assert not rig.session.control.state.all_of(Stage)


async def test_a_rebuild_takes_in_experiments_that_start_meanwhile(newsroom, monkeypatch):
    rig = await newsroom()
    await play(rig, "t-1", 3, clicked="y", arms=["y"])
    after_batch, started = Rebuild._after_batch, []

    async def start_another(rebuild, count):
        if len(started) < 4:
            started.append(name := f"t-new-{len(started)}")
            await play(rig, name, 2, clicked="y", arms=["y"])
        await after_batch(rebuild, count)

    monkeypatch.setattr(Rebuild, "_after_batch", start_another)
    await rig.rebuild()
    await play(rig, "e", 1)
    assert len(started) == 4
    for name in started:
        assert counts(await rig.status(name)) == {"y": (2, 2, 2)}


async def test_a_process_that_starts_later_reads_the_same_records(newsroom):
    rig = await newsroom()
    for name in "t-gone", "t-back", "t-over", "t-on":
        await play(rig, name, 1, arms=["y"])
    await admin.archive(rig.session, "t-back")
    await archive_and_free(rig, "t-gone")
    await admin.reopen(rig.session, "t-back")
    await admin.conclude(rig.session, "t-over")
    followed, fresh = rig.session.control.state, await read_control(rig.kafka)
    assert {record.key: record for record in fresh} == {record.key: record for record in followed}
    assert fresh.experiments.keys() == {"e", "t-back", "t-over", "t-on"}
    assert changes_of(fresh, "t-back") == changes_of(followed, "t-back")


async def test_the_rule_does_not_name_an_arm_that_harms_a_guarded_metric(newsroom):
    guarded = {"quit": {"better": "lower", "tolerance": 0.2}}
    rig = await newsroom(policy="even", conclude_within=0.05, metrics=guarded)
    for selection in await play(rig, "t-1", 400, clicked="y", **XY):
        if selection["arm"] == "y" or selection["id"].endswith("0"):
            rig.append("rewards", {"experiment": "t-1", "id": selection["id"], "metric": "quit"})
    await play(rig, "t-2", 400, clicked="y", **XY)
    for time in 1000, 2000, 20_000:
        await rig.tick(time)
    assert [(await rig.status(name))["winner"] for name in ("t-1", "t-2")] == [None, "y"]
