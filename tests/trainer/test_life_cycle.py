"""From outcomes to a serving model, with a real trainer."""

import asyncio

import psutil

from tests.trainer.rig import ratings, until
from upperhand.admin.models import retrain


async def serves(rig, version):
    return (await rig.serving("films"))[0] == version


async def test_a_killed_run_leaves_the_model_and_a_restart_keeps_the_schedule(rig_for):
    rig = await rig_for()
    await rig.log(ratings("films", 1500))
    trainer = rig.start("trainer")
    await until(lambda: serves(rig, 1))
    await until(lambda: not psutil.Process(trainer.pid).children())

    async def next_child():
        while not (children := psutil.Process(trainer.pid).children()):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        return children[0]

    command = "models", "retrain", "films", "--wait"
    waiting = asyncio.create_task(asyncio.to_thread(rig.command, *command, check=False))
    (await next_child()).kill()
    refused = await waiting
    assert (refused.returncode, "Killed" in refused.stderr) == (1, True)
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

    await retrain(rig.clients, "films")
    child = await next_child()
    trainer.kill()
    await until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
    trainer = rig.start("trainer")
    await until(lambda: serves(rig, 2))


async def test_the_selector_serves_while_the_trainer_cannot_write_and_it_is_tried_again(rig_for):
    rig = await rig_for()
    rig.config.data_dir.touch()  # nothing can be made under a file, as on a full disk
    both = rig.start(None)
    await until(lambda: "starting it again" in both.log())
    assert "data_dir: cannot write" in both.log()
    status, selection = both.call("/v1/select", {"experiment": "films", "id": 1, "arms": ["a"]})
    assert (status, selection["arm"]) == (200, "a")
    rig.config.data_dir.unlink()
    await rig.log(ratings("films", 10))
    await until(rig.is_caught_up)
