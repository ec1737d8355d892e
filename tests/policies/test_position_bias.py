"""Learning what each place is worth."""

import numpy as np
import pytest

from tests.policies.experiment import Experiment
from upperhand.policies import Counter, placement_of, position_bias

TRUTH = np.array([1.0, 0.4, 0.5, 0.15])


def test_with_no_rewards_the_bias_falls_gently_from_1():
    for pulls in np.zeros((4, 0)), np.zeros((4, 3)), np.full((4, 3), 50.0):
        assert position_bias(pulls, 0 * pulls) == pytest.approx([1, 0.71, 0.58, 0.5], abs=0.01)


def test_one_click_moves_the_bias_little():
    rewards = np.zeros((4, 3))
    rewards[3, 1] = 1
    assert position_bias(np.full((4, 3), 10.0), rewards) == pytest.approx(0.9, abs=0.35)


def test_good_arms_in_good_places_are_not_taken_for_bias():
    rates, pulls = np.array([0.2, 0.1, 0.05, 0.02]), 20_000 + 1e6 * np.eye(4)
    rewards = np.random.default_rng(0).poisson(pulls * rates * TRUTH[:, None])
    assert position_bias(pulls, rewards) == pytest.approx(TRUTH, rel=0.06)


def test_many_arms_with_few_pulls_each_show_the_bias():
    rng = np.random.default_rng(1)
    pulls = rng.poisson(20.0, (4, 5000)).astype(float)
    rewards = rng.poisson(pulls * rng.beta(2, 20, 5000) * TRUTH[:, None])
    assert position_bias(pulls, rewards) == pytest.approx(TRUTH, rel=0.08)


def test_a_place_that_was_never_shown_follows_the_one_before():
    pulls = np.full((4, 2), 1e5) * [[1], [1], [1], [0]]
    bias = position_bias(pulls, 0.1 * pulls * TRUTH[:, None])
    assert bias == pytest.approx([1, 0.4, 0.5, 0.43], abs=0.01)


def test_the_unit_of_amounts_does_not_matter():
    pulls, clicks = np.full((2, 2), 100.0), np.array([[1.0, 0], [2, 3]])
    totals = np.zeros((2, len(Counter)))
    totals[:, Counter.REWARD_SUM], totals[:, Counter.REWARD_SQUARES] = 3 * 250, 3 * 250**2
    assert position_bias(pulls, 250 * clicks, totals) == pytest.approx(position_bias(pulls, clicks))


def test_intervals_allow_for_the_doubt_about_an_arms_place():
    rng, rates, covered = np.random.default_rng(2), np.array([0.5, 0.4, 0.3, 0.2]), []
    pulls = 300 + 100_000 * np.eye(4, dtype=int)
    for _ in range(150):
        by_place, experiment = np.zeros((4, 4, len(Counter))), Experiment(4)
        clicks = rng.binomial(pulls, rates * TRUTH[:, None])
        by_place[:, :, Counter.EXPOSURE], by_place[:, :, Counter.REWARD_SUM] = pulls, clicks
        totals = experiment.having(pulls.sum(axis=0), clicks.sum(axis=0)).totals
        placement = experiment.statistics.placement = placement_of(by_place, totals)
        totals[:, Counter.EXPOSURE] = placement.bias @ pulls
        summary = experiment.summary()
        covered.append((summary.low < rates) & (rates < summary.high))
    assert np.mean(covered, axis=0).min() > 0.9
    assert (summary.high - summary.low < [0.01, 0.15, 0.15, 0.15]).all()
