"""Forgetting, drift and late rewards."""

import numpy as np
import pytest

from tests.policies.experiment import Experiment
from upperhand.policies import POLICIES, Counter
from upperhand.policies import memory as evidence


def remembered(experiment):
    statistics, scale = experiment.statistics, evidence.scale_of(experiment.rules)
    observed, _, reward, _ = evidence.rewards(statistics.totals.T, statistics.memory.T, scale)
    return np.array([observed, reward])


def test_the_plain_column_numbers_are_the_counters():
    assert all(getattr(evidence, counter.name) == counter for counter in Counter)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("steps", [[60], [1] * 60, [0, 45, 0.5, 14.5]])
def test_an_idle_arms_evidence_halves_in_a_half_life_at_any_cadence(policy, steps):
    experiment = Experiment(2, policy, half_life=60).having([800, 400], [80, 20])
    for seconds in steps:
        experiment.wait(seconds)
    assert remembered(experiment) == pytest.approx(np.array([[400, 200], [40, 10]]))


def test_imported_history_fades_from_its_capped_weight_and_from_when_it_came():
    experiment = Experiment(1, half_life=60)
    experiment.wait(6000)
    experiment.importing([1e6], [1e5])
    assert remembered(experiment)[:, 0] == pytest.approx([1000, 100])
    experiment.wait(60)
    assert remembered(experiment)[:, 0] == pytest.approx([500, 50])


def test_a_steady_world_loses_no_evidence_without_a_half_life():
    experiment = Experiment(3)
    experiment.play([0.1, 0.2, 0.19], 400)
    assert remembered(experiment)[0] == pytest.approx(experiment.totals[:, Counter.OBSERVED])


def test_the_worst_arm_is_found_when_it_silently_becomes_the_best():
    found = 0
    for seed in range(8):
        experiment = Experiment(4, seed=seed, floor=0)
        experiment.play([0.01, 0.03, 0.04, 0.05], 100, size=1000)
        experiment.play([0.08, 0.03, 0.04, 0.05], 100, size=1000)
        found += experiment.play([0.08, 0.03, 0.04, 0.05], 5)[0] > 0.9
    assert found >= 7


def test_a_long_standing_winner_that_breaks_is_dropped_soon():
    experiment = Experiment(2)
    experiment.play([0.05, 0.03], 100, size=10_000)
    experiment.play([0.0, 0.03], 150, size=1000)  # its whole record still has the higher mean
    assert experiment.play([0.0, 0.03], 5)[1] > 0.95


def test_a_changed_rating_keeps_a_mean_and_an_interval_on_its_own_scale():
    experiment = Experiment(2, low=1, high=5, silence_is_zero=False, floor=0.5)
    for first in 4, 1:

        def ratings(arms, first=first):
            return np.array([first, 3])[arms] + experiment.rng.integers(2, size=len(arms))

        experiment.play([1, 1], 60, rewards=ratings)
    summary = experiment.summary()
    assert summary.mean == pytest.approx([1.5, 3.5], abs=0.1)
    assert 0.01 < summary.high[0] - summary.low[0] < 0.1


def test_rewards_that_are_held_up_and_then_come_at_once_cost_no_evidence():
    experiment, rates = Experiment(3), np.array([0.02, 0.05, 0.03])
    experiment.play(rates, 200, size=1000)
    held_up = experiment.play([0, 0, 0], 50, size=1000)
    assert held_up[1] > 0.8
    for _ in range(10):
        experiment.having(0, experiment.rng.binomial((5000 * held_up).astype(int), rates)).wait()
    assert experiment.play(rates, 50, size=1000)[1] > 0.9
    assert remembered(experiment)[0] == pytest.approx(experiment.totals[:, Counter.OBSERVED])


@pytest.mark.parametrize(("lag", "least", "most"), [(0, 0, 0), (6, 600, 3000)])
def test_pulls_are_awaited_only_if_rewards_come_late(lag, least, most):
    experiment, clicks = Experiment(1), [0.0] * lag
    for _ in range(30):
        experiment.having(500, 0)
        clicks.append(experiment.rng.binomial(500, 0.05))
        experiment.having(0, clicks.pop(0))
        experiment.wait()
    assert least <= experiment.statistics.memory[0, evidence.AWAITED] <= most


def test_losing_the_memory_leaves_the_winner_winning():
    experiment = Experiment(3)
    experiment.play([0.01, 0.05, 0.02], 200)
    experiment.statistics.memory[:] = 0
    assert experiment.play([0.01, 0.05, 0.02], 20)[1] > 0.97


def test_totals_that_start_again_are_not_hidden_by_what_was_forgotten():
    experiment = Experiment(1, half_life=1000).having(1e6, 1e5)
    experiment.wait(5000)
    experiment.totals[:] = 0
    experiment.having(100, 30).wait(0)
    assert remembered(experiment)[:, 0] == pytest.approx([100, 30])
