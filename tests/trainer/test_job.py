"""What the training process makes of a log."""

import msgspec
import numpy as np
import pytest

from tests.trainer.rig import ratings
from upperhand import factorization
from upperhand.config import Experiment
from upperhand.log import segments, table_of
from upperhand.messages import Outcome, to_time
from upperhand.runtime.user_keys import user_keys
from upperhand.trainer import job
from upperhand.trainer.process import TrainingProcess

FILMS = Experiment(count_on="impression", reward_type="rating", min=1, max=5).model_dump()


def stored(outcomes):
    return [value for _, value in segments.encode("films", table_of(outcomes), 0)]


def test_training_gets_the_usable_rows_once_and_in_time_order(monkeypatch):
    seen = []
    skipped = factorization.Training(None, None, None, "")
    monkeypatch.setattr(factorization, "train", lambda rows, *_: seen.append(rows) or skipped)
    late = Outcome("films", "late", "a", 5.0, to_time(9), "ann", 0.5, "ucb")
    early = Outcome("films", "early", "b", 1.0, to_time(2), "bo")
    flaws = [{"user": None}, {"user": "erased"}, {"reward": None}, {"reward": 6.0}]
    unusable = [msgspec.structs.replace(late, id=str(flaw), **flaw) for flaw in flaws]
    order = job.Job(FILMS | {"method": "ips"}, 0, user_keys(["erased"]).tobytes(), ())
    job.run(order, stored([late, *unusable]) + stored([early, late]))

    [rows] = seen
    assert rows.user_keys[rows.user].tolist() == user_keys(["bo", "ann"]).tolist()
    assert [rows.arm_names[arm] for arm in rows.arm] == ["b", "a"]
    assert (rows.reward.tolist(), rows.time.tolist()) == ([1, 5], [2, 9])
    assert rows.chosen_elsewhere.tolist() == [True, False]
    np.testing.assert_array_equal(rows.propensity, [np.nan, 0.5])


@pytest.mark.parametrize("count", [0, 3])
def test_a_log_that_is_too_short_is_skipped(count):
    findings, model = job.run(job.Job(FILMS, 0, b"", ()), stored(ratings("films", count)))
    assert (findings.result, findings.rows, model) == ("skipped", count, b"")


async def test_a_failed_run_is_reported_and_the_process_takes_the_next():
    child, order = TrainingProcess(), job.Job(FILMS, 0, b"", ())
    try:
        await child.send(order, [b"damaged", *stored(ratings("films", 3))])
        findings, model = await child.answer()
        assert (findings.result, model) == ("failed", b"")
        assert "damaged" in findings.reason
        await child.send(order, stored(ratings("films", 3)))
        assert (await child.answer())[0].rows == 3
    finally:
        await child.stop()


def test_the_lift_of_a_long_log_is_measured_on_a_sample_of_whole_users(monkeypatch):
    samples, lift_of = [], job.lift_of
    monkeypatch.setattr(job, "LIFT_PULLS", 1500)
    monkeypatch.setattr(job, "lift_of", lambda log, e: samples.append(log) or lift_of(log, e))
    skipped = factorization.Training(None, None, None, "")
    monkeypatch.setattr(factorization, "train", lambda *_: skipped)
    outcomes = ratings("films", 10_000, tastes=False, policy="ucb")
    for n, outcome in enumerate(outcomes):
        outcome.user, outcome.holdout = f"user{n // 2}", n // 2 % 10 == 0
        outcome.reward = max(outcome.reward, 1 if outcome.holdout else 3)
    findings, _ = job.run(job.Job(FILMS | {"holdout": 0.1}, 0, b"", ()), stored(outcomes))

    [sample] = samples
    held = sum(sample["holdout"].to_pylist())
    assert held == 1000 and 500 < len(sample) - held < 1500
    assert set(np.unique(sample["user_key"], return_counts=True)[1]) == {2}
    assert 0 < findings.lift["low"] < 0.75 < findings.lift["high"]
