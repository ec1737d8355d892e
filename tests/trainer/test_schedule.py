"""When experiments are trained, and what then serves."""

import pytest

from tests.trainer.rig import RATINGS, ratings
from upperhand import metrics
from upperhand.admin.forget import forget
from upperhand.admin.models import retrain
from upperhand.control.records import Exclusion
from upperhand.control.writer import write_control
from upperhand.factorization import Model, Settings
from upperhand.runtime.user_keys import user_keys
from upperhand.streaming.table import Moved

HOUR = 3600


class Killed(BaseException):
    """Ends the trainer with no chance to write anything."""


def metric(name, **labels):
    return metrics.TRAINER.get_sample_value(f"upperhand_{name}", {"experiment": "films", **labels})


def knows(data, user):
    return Model.from_bytes(data).user_rows(user_keys([user]))[0] >= 0


async def test_a_model_serves_and_is_trained_again_only_on_something_new(trainer):
    await trainer.configure({"films": RATINGS | {"holdout": 0.5}})
    await trainer.step()
    served, not_better = (metric("trainings_total", result=r) for r in ("served", "not_better"))
    outcomes = ratings("films", 1500, policy="ucb")
    for outcome in outcomes:
        outcome.holdout = int(outcome.user[4:]) < 30
    trainer.log(outcomes)
    await trainer.step(1)
    assert not trainer.history().run, "outcomes are still arriving"
    await trainer.step()
    version, data = await trainer.serving()
    model = Model.from_bytes(data)
    users, arms = model.user_rows(user_keys(["user0", "user1"])), model.arm_rows(["arm0", "arm1"])
    assert (version, model.affinity(users, arms).argmax(1).tolist()) == (1, [0, 1])

    await trainer.step(HOUR)
    await trainer.step(0)
    assert metric("last_training_timestamp_seconds") == trainer.now / 1000
    assert metric("trainings_total", result="served") == served + 1
    assert metric("lift", bound="low") < 0 < metric("lift", bound="high")

    await trainer.wipe_redis()
    await trainer.step()
    assert await trainer.serving() == (1, data)
    await forget(trainer.kafka, ["user7"])
    assert not knows((await trainer.serving())[1], "user7")
    trainer.log(ratings("films", 500, first=1500))
    await trainer.step(HOUR)
    assert metric("training_rows") == trainer.history().run.findings.rows > 1500
    version, data = await trainer.serving()
    assert (version, knows(data, "user8"), knows(data, "user7")) == (2, True, False)

    trainer.log(ratings("films", 3000, first=2000, tastes=False))
    await trainer.step(HOUR)
    assert await trainer.serving() == (None, None)
    assert metric("trainings_total", result="not_better") == not_better + 1


async def test_a_model_outlasts_a_run_that_diverges_but_not_its_rows(trainer, monkeypatch):
    trainer.log(ratings("films", 1500))
    await trainer.step()
    before, failed = await trainer.serving(), metric("trainings_total", result="failed")
    with monkeypatch.context() as spoiling:
        spoiling.setattr(Settings, "scale", lambda self, rewards: rewards * float("nan"))
        await retrain(trainer.kafka, "films")
        await trainer.step()
    assert "diverged" in trainer.history().run.findings.reason
    assert metric("trainings_total", result="failed") == failed + 1
    assert await trainer.serving() == before and before[0] == 1

    await write_control(trainer.kafka, Exclusion(0, 1500))
    await retrain(trainer.kafka, "films")
    await trainer.step()
    assert await trainer.serving() == (None, None)
    assert trainer.history().versions
    await trainer.step(11 * 24 * HOUR)
    assert not trainer.history().versions


async def test_one_excluded_period_in_place_of_another_is_something_new(trainer):
    trainer.log(ratings("films", 40))
    await write_control(trainer.kafka, Exclusion(0, 10))
    await trainer.step()
    assert trainer.history().run.findings.rows == 30
    await write_control(trainer.kafka, Exclusion(0, 5), delete=[Exclusion(0, 10)])
    await trainer.step(HOUR)
    assert trainer.history().run.findings.rows == 35


async def test_a_new_or_changed_experiment_is_taken_up_with_no_restart(trainer):
    trainer.log(ratings("songs", 10))
    await trainer.step()
    assert not trainer.history("songs").run
    await trainer.configure({"songs": RATINGS})
    await trainer.step()
    assert trainer.history("songs").run.findings.rows == 10
    await trainer.configure({"songs": RATINGS | {"method": "naive", "retrain_every": "5s"}})
    await trainer.step()
    assert trainer.history("songs").run.time == trainer.now


async def test_a_run_that_kills_the_trainer_is_given_up_and_the_others_train(trainer):
    await trainer.configure({"films": RATINGS | {"method": "ips"}, "songs": RATINGS})
    trainer.log(ratings("films", 10) + ratings("songs", 10))
    started = []

    async def run_out_of_memory(job):
        started.append("films" if job.settings["method"] == "ips" else "songs")
        if started[-1] == "films":
            raise Killed

    trainer.process.meanwhile = run_out_of_memory
    for _ in range(2):
        with pytest.raises(Killed):
            await trainer.step()
        trainer.restart()
    await trainer.step()
    await trainer.step()
    assert started == ["films", "songs", "films"]
    assert trainer.history("songs").run.findings.rows == 10
    findings = trainer.history().run.findings
    assert findings.result == "failed" and "memory" in findings.reason

    trainer.process.meanwhile = None
    await trainer.step(HOUR)
    assert trainer.history().run.findings.rows == 10


async def test_runs_that_rebalances_cut_short_are_not_held_against_the_experiment(trainer):
    async def rebalance(job):
        raise Moved

    trainer.log(ratings("films", 10))
    trainer.process.meanwhile = rebalance
    for _ in range(4):
        await trainer.step()
    trainer.process.meanwhile = None
    await trainer.step()
    assert trainer.history().run.findings.rows == 10


async def test_a_user_who_is_forgotten_during_a_run_is_never_uploaded(trainer):
    trainer.log(ratings("films", 1500))
    trainer.process.meanwhile = lambda job: forget(trainer.kafka, ["user7"])
    await trainer.step()
    [uploaded] = [
        r.value for r in trainer.kafka.records(trainer.kafka.config.topics.models) if r.value
    ]
    assert knows(uploaded, "user8") and not knows(uploaded, "user7")
