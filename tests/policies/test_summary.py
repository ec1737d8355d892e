import numpy as np
import pytest
from scipy import stats

from tests.policies.experiment import Experiment
from upperhand.policies.posterior import chance_of_best


def test_clicks_get_wilsons_interval():
    pulls, clicks = [10, 10, 1000, 50], [0, 10, 31, 20]
    summary = Experiment(4).having(pulls, clicks).summary()
    tests = map(stats.binomtest, clicks, pulls)
    low, high = np.transpose([test.proportion_ci(method="wilson") for test in tests])
    assert summary.mean == pytest.approx(np.divide(clicks, pulls))
    assert summary.low == pytest.approx(low, abs=1e-6)
    assert summary.high == pytest.approx(high, abs=1e-6)


def test_an_arm_with_no_evidence_spans_the_whole_range():
    summary = Experiment(2, low=1, high=5).summary()
    assert (summary.low[0], summary.mean[0], summary.high[0]) == (1, 3, 5)
    assert summary.probability_best == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("low", "high", "pulls", "mean", "draw"),
    [
        (1, 5, 60, 4.2, lambda rng, n: 1.0 + rng.binomial(4, 0.8, n)),
        (
            0,
            1e4,
            1000,
            np.e**3.5 / 20,
            lambda rng, n: rng.lognormal(3, 1, n) * (rng.random(n) < 0.05),
        ),
    ],
    ids=["ratings", "amounts"],
)
def test_intervals_cover_the_true_mean_about_nineteen_times_in_twenty(low, high, pulls, mean, draw):
    experiment = Experiment(1000, low=low, high=high)
    experiment.show(np.repeat(np.arange(1000), pulls), draw(experiment.rng, 1000 * pulls))
    summary = experiment.summary()
    assert 0.92 <= np.mean((summary.low <= mean) & (mean <= summary.high)) <= 0.995


@pytest.mark.parametrize(
    ("wins", "losses", "unit"),
    [
        ([1, 2, 1], [1, 1, 4], [1, 1, 1]),
        ([5000, 3, 48, 1], [95_000, 60, 950, 40], [1, 1, 1, 1]),
        ([100, 30, 1], [900, 970, 1], [1, 3, 0.15]),
        ([5e7, 5e7 + 5000, 2], [5e7, 5e7 - 5000, 3], [1, 1, 1]),
        ([*range(1, 301)], [*range(30, 9030, 30)], [1] * 300),
    ],
)
def test_the_chance_of_being_best_agrees_with_sampling(wins, losses, unit):
    samples = np.random.default_rng(0).beta(wins, losses, (20_000, len(wins))) * unit
    sampled = np.bincount(samples.argmax(axis=1), minlength=len(wins)) / 20_000
    assert chance_of_best(*np.array([wins, losses, unit], float)) == pytest.approx(
        sampled, abs=0.015
    )


def test_a_paused_arm_keeps_its_interval_but_cannot_be_best():
    experiment = Experiment(3).having([1000] * 3, [10, 500, 100])
    experiment.statistics.in_play[1] = False
    summary = experiment.summary()
    assert summary.probability_best == pytest.approx([0, 0, 1], abs=1e-4)
    assert summary.low[1] > 0.45


def test_the_winner_stands_out_among_a_hundred_thousand_arms():
    clicks = np.random.default_rng(0).binomial(200, 0.02, 100_000)
    clicks[777] = 60
    assert Experiment(100_000).having(200, clicks).summary().probability_best[777] > 0.99
