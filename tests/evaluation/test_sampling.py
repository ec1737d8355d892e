"""A log that is longer than a report keeps in memory."""

from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pytest

from upperhand.config import Experiment
from upperhand.evaluation import sampling
from upperhand.evaluation.report import figures_of
from upperhand.log.schema import SCHEMA

ROWS, KEPT = 400_000, 80_000
EXPERIMENT = Experiment(count_on="impression", holdout=0.05, metrics={"left": {}})
BOT = 2**64 - 1  # the key that a sample of whole users would take last


@pytest.fixture(scope="module")
def log():
    """Arm b earns 20% and a 10%. The policy shows b to 9 in 10, so its lift is 4 points."""
    rng = np.random.default_rng(0)
    user = rng.integers(100_000, size=ROWS)
    keys, held = rng.integers(1, 2**64, 100_000, np.uint64)[user], user % 20 == 0
    is_b = rng.random(ROWS) < np.where(held, 0.5, 0.9)
    reward = rng.random(ROWS) < 0.1 + 0.1 * is_b
    keys[(rng.random(ROWS) < 0.1) & ~held] = BOT
    late = np.where(np.arange(ROWS) == ROWS - 1, "late", np.where(is_b, "b", "a"))
    left = pa.MapArray.from_arrays(np.arange(ROWS + 1), ["left"] * ROWS, 1.0 * (user % 7 == 0))
    columns = {
        "time": 1_700_000_000_000 + 1000 * np.arange(ROWS),
        "arm": pa.array(late.tolist()).dictionary_encode(),
        "reward": 1.0 * reward,
        "user_key": keys,
        "identity": rng.integers(2**64, size=ROWS, dtype=np.uint64),
        "policy": pa.repeat("ucb", ROWS).dictionary_encode(),
        "holdout": held,
        "imported": np.zeros(ROWS, bool),
        "unprompted": np.arange(ROWS) % 1000 == 0,
        "metrics": left,
    }
    absent = {field.name: pa.nulls(ROWS, field.type) for field in SCHEMA}
    return pa.table(absent | columns)


@pytest.fixture(scope="module")
def figures(log):
    def parts():
        return (log.slice(start, 70_000) for start in range(0, ROWS, 70_000))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampling, "MOST_ROWS", KEPT)
        return figures_of(log, EXPERIMENT), sampling.sampled_figures(parts, EXPERIMENT)[0]


def test_the_counts_and_the_timeline_are_exact(figures):
    def counts(found):
        arms = {
            name: (arm.pulls, arm.reward_sum, arm.mean, arm.metrics["left"].sum)
            for name, arm in found.arms.items()
        }
        totals = found.outcomes, found.live, found.rewarded, found.unprompted
        return list(arms.items()), totals, asdict(found.timeline)

    whole, sampled = figures
    assert counts(sampled) == counts(whole)
    assert (whole.sampled, sampled.sampled) == (None, pytest.approx(KEPT, rel=0.03))


def test_the_intervals_hold_the_truth_and_a_small_holdout_is_kept_whole(figures):
    whole, sampled = figures
    for arm, rate in ("a", 0.1), ("b", 0.2):
        assert sampled.arms[arm].compared.mean.low < rate < sampled.arms[arm].compared.mean.high
    assert 0 < sampled.lift.low < 0.04 < sampled.lift.high
    assert sampled.lift.holdout.pulls == whole.lift.holdout.pulls
    assert sampled.lift.policy.pulls + sampled.lift.holdout.pulls == pytest.approx(KEPT, rel=0.03)


def test_a_heavy_user_is_found_with_their_true_share(figures):
    [whole], [sampled] = (found.heavy_users for found in figures)
    assert (sampled.user_key, sampled.share) == (str(BOT), pytest.approx(whole.share, abs=0.01))
