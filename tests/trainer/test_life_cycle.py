"""From outcomes to a serving model, with a real trainer."""

import asyncio

import psutil

from tests.trainer.rig import RATINGS, ratings, until
from upperhand.admin.models import history_of, retrain
from upperhand.control.topic import write_control
from upperhand.factorization import Model
from upperhand.log import exclude_period
from upperhand.runtime.user_keys import user_keys

# Python loads this at start-up. It spoils the numbers of a training process while a flag is there.
SPOILER = """
import pathlib, sys
if "upperhand.trainer.job" in sys.orig_argv and pathlib.Path(__file__).with_name("spoil").exists():
    from upperhand.factorization import Settings
    Settings.scale = lambda self, rewards: rewards * float("nan")
"""


def knows(data, user):
    return Model.from_bytes(data).user_rows(user_keys([user]))[0] >= 0


async def serves(rig, version):
    return (await rig.serving("films"))[0] == version


async def test_the_timer_serves_a_model_and_trains_again_only_on_something_new(rig_for):
    rig = await rig_for({"films": RATINGS | {"retrain_every": "1s", "holdout": 0.5}})
    outcomes = ratings("films", 1500, policy="ucb")
    for outcome in outcomes:
        outcome.holdout = int(outcome.user[4:]) < 30
    await rig.log(outcomes)
    trainer = rig.start("trainer")
    await until(lambda: serves(rig, 1))
    model = Model.from_bytes((await rig.serving("films"))[1])
    users, arms = model.user_rows(user_keys(["user0", "user1"])), model.arm_rows(["arm0", "arm1"])
    assert model.affinity(users, arms).argmax(1).tolist() == [0, 1]

    def last_look():
        return trainer.metric("upperhand_last_training_timestamp_seconds", experiment="films")

    first = await until(last_look)
    await until(lambda: last_look() > first + 3)
    assert trainer.metric("upperhand_trainings_total", experiment="films", result="served") == 1
    lift = [trainer.metric("upperhand_lift", experiment="films", bound=b) for b in ("low", "high")]
    assert lift[0] < 0 < lift[1]

    await rig.wipe_redis()
    await until(lambda: serves(rig, 1))
    rig.command("forget", "user7")
    assert not knows((await rig.serving("films"))[1], "user7")
    await rig.log(ratings("films", 500, first=1500))

    async def has_trained_on_all():
        return (await history_of(rig.config, "films")).run.findings.rows > 1500

    await until(has_trained_on_all)
    await until(lambda: trainer.metric("upperhand_training_rows", experiment="films") > 1500)
    version, data = await rig.serving("films")
    assert version > 1
    assert knows(data, "user8")
    assert not knows(data, "user7")

    await rig.log(ratings("films", 3000, first=2000, tastes=False))
    await until(lambda: serves(rig, None))
    assert await until(
        lambda: trainer.metric("upperhand_trainings_total", experiment="films", result="not_better")
    )


async def test_a_killed_run_leaves_the_model_and_a_restart_keeps_the_schedule(rig_for):
    rig = await rig_for()
    await rig.log(ratings("films", 1500))
    trainer = rig.start("trainer")
    await until(lambda: serves(rig, 1))
    await until(lambda: not psutil.Process(trainer.pid).children())

    async def next_child():
        await retrain(rig.config, "films")
        while not (children := psutil.Process(trainer.pid).children()):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        return children[0]

    (await next_child()).kill()
    await until(
        lambda: trainer.metric("upperhand_trainings_total", experiment="films", result="failed")
    )
    assert await serves(rig, 1)
    failed = rig.report("models", "list", "films")["last_run"]
    assert "Killed" in failed["reason"]

    await rig.log(ratings("films", 100, first=1500))
    trainer.stop()
    trainer = rig.start("trainer")
    await until(rig.is_caught_up)
    await until(lambda: trainer.metric("upperhand_model_timestamp_seconds", experiment="films"))
    assert rig.report("models", "list", "films")["last_run"] == failed
    assert not psutil.Process(trainer.pid).children()

    child = await next_child()
    trainer.kill()
    await until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
    trainer = rig.start("trainer")
    await until(lambda: serves(rig, 2))


async def test_a_model_outlasts_a_run_that_diverges_but_not_its_rows(
    rig_for, tmp_path, monkeypatch
):
    (tmp_path / "sitecustomize.py").write_text(SPOILER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    rig = await rig_for()
    await rig.log(ratings("films", 1500))
    trainer = rig.start("trainer")
    await until(lambda: serves(rig, 1))
    await until(lambda: not psutil.Process(trainer.pid).children())
    before = await rig.serving("films")

    (tmp_path / "spoil").touch()
    failed = rig.command("models", "retrain", "films", "--wait", check=False)
    assert (failed.returncode, "diverged" in failed.stderr) == (1, True)
    await until(
        lambda: trainer.metric("upperhand_trainings_total", experiment="films", result="failed")
    )
    assert await rig.serving("films") == before

    (tmp_path / "spoil").unlink()
    await until(lambda: not psutil.Process(trainer.pid).children())
    await exclude_period(rig.config, 0, 1500)
    await retrain(rig.config, "films")
    await until(lambda: serves(rig, None))

    trainer.stop()
    assert (await history_of(rig.config, "films")).versions
    rig.settings["retention"] = "1s"
    rig.save()
    rig.start("trainer")

    async def none_is_stored():
        return not (await history_of(rig.config, "films")).versions

    await until(none_is_stored)


async def test_one_excluded_period_in_place_of_another_is_something_new(rig_for):
    rig = await rig_for({"films": RATINGS | {"retrain_every": "1s"}})
    await rig.log(ratings("films", 40))
    await exclude_period(rig.config, 0, 10)
    rig.start("trainer")

    async def has_trained_on(rows):
        run = (await history_of(rig.config, "films")).run
        return run and run.findings.rows == rows

    await until(lambda: has_trained_on(30))
    swap = {("exclusion", "0", "10"): None, ("exclusion", "0", "5"): {"time": 0}}
    await write_control(rig.config, swap)
    await until(lambda: has_trained_on(35))
