import pytest

from tests.experiments.traffic import counts, play
from upperhand.admin import experiments as admin
from upperhand.config import make_config
from upperhand.control.seeding import retire_experiments
from upperhand.inputs.checks import Unusable
from upperhand.runtime import limits


def test_the_closest_pattern_wins_and_only_a_star_is_special():
    patterns = {"*": "1s", "a-*": "2s", "a-*-de": "3s", "[b]?*": "4s"}
    templates = {p: {"count_on": "selection", "window": w} for p, w in patterns.items()}
    config = make_config({"templates": templates})
    names = "x", "a-1", "a-\n-de", "bc", "[b]?"
    assert [config.template_for(name).window for name in names] == [1, 2, 3, 1, 4]


async def test_a_request_over_kafka_or_http_creates_its_experiment(newsroom):
    rig = await newsroom()
    [first] = await rig.select({"experiment": "t-1", "id": 1, "arms": ["x"]})
    [second] = await rig.over_http({"experiment": "t-2", "id": 1, "arms": ["y"]})
    assert (first["arm"], second["arm"]) == ("x", "y") and "reason" not in first | second
    assert not await rig.select({"experiment": "other", "id": 1})
    assert rig.published["rejected"][0]["reason"] == "unknown experiment 'other'"


async def test_feedback_that_overtakes_the_first_request_counts(newsroom):
    rig = await newsroom()
    for topic in "rewards", "impressions":
        rig.append(topic, {"experiment": "t-1", "id": 1})
        await rig.read()
    await rig.select({"experiment": "t-1", "id": 1, "arms": ["x"]})
    assert counts(await rig.status("t-1")) == {"x": (1, 1, 1)}


async def test_experiments_made_at_run_time_outlast_the_file_and_every_loss(newsroom):
    rig = await newsroom()
    go_back = await rig.snapshot()
    await admin.set_experiment(rig.session, "own", {"arms": ["x"], "count_on": "impression"})
    for name in "t-1", "own":
        await play(rig, name, 5, clicked="x", arms=["x"])

    async def check():
        await play(rig, "e", 1)
        for name in "t-1", "own":
            assert counts(await rig.status(name)) == {"x": (5, 5, 5)}

    await retire_experiments(rig.kafka, rig.session.control, ["e"])
    await go_back()
    await check()
    await rig.restart()
    await check()
    await rig.wipe()
    await rig.rebuild()
    await check()


async def test_a_selector_that_lost_the_race_does_not_undo_what_a_person_set(newsroom):
    rig = await newsroom()
    slow = await rig.another()
    await admin.set_experiment(rig.session, "t-1", {"floor": 0.5})
    await slow.session.creator.create(["t-1"], rig.now)
    assert slow.control.state.experiments["t-1"].floor == 0.5
    assert slow.control.state.experiments["t-1"].window == 10


async def test_messages_create_no_faster_than_the_limit(newsroom, monkeypatch):
    monkeypatch.setattr(limits, "CREATIONS_A_MINUTE", 2)
    monkeypatch.setattr(limits, "EXPERIMENTS", 4)
    rig = await newsroom()
    requests = [{"experiment": f"t-{n}", "id": 1, "arms": ["x"]} for n in range(4)]
    assert len(await rig.select(*requests)) == 2
    assert all("only 2 a minute" in one["reason"] for one in rig.published["rejected"])
    await rig.close(60_000)
    assert len(await rig.select(*requests)) == 3
    with pytest.raises(Unusable, match="there are 4 already"):
        await rig.over_http({"experiment": "t-more", "id": 1})
