"""No one user steers an experiment."""

import numpy as np
import pytest

from tests.policies.experiment import Experiment
from upperhand.policies import UserWeights


def keys(rng, count):
    return rng.integers(1, 2**63, count).astype(np.uint64)


@pytest.mark.parametrize("users", [1, 2, 5, 300, 1_000_000])
@pytest.mark.parametrize("batch", [7, 70_000])
def test_users_who_are_about_equally_heavy_weigh_exactly_one(users, batch):
    rng, weights = np.random.default_rng(0), UserWeights()
    everyone = keys(rng, users)
    for _ in range(3 if batch > 7 else 300):
        assert (weights.weigh(rng.choice(everyone, batch)) == 1).all()


@pytest.mark.parametrize("others", ["named", "anonymous"])
def test_a_heavy_user_weighs_little_and_the_others_still_one(others):
    rng, weights, heavy = np.random.default_rng(0), UserWeights(), 0.0
    for _ in range(200):
        batch = keys(rng, 500) * np.uint64(others == "named")
        batch[:50] = 12345
        weighed = weights.weigh(batch)
        heavy += weighed[:50].sum()
        assert (weighed[50:] == 1).all() and weighed.min() > 0
    assert heavy < 0.01 * 200 * 50


@pytest.mark.parametrize("policy", ["ucb", "thompson"])
def test_the_best_arm_wins_though_a_tenth_of_requests_always_click_the_worst(policy):
    experiment, weights = Experiment(3, policy), UserWeights()
    for _ in range(100):
        arms, users = experiment.select(500), keys(experiment.rng, 500)
        clicks = experiment.rng.random(500) < np.array([0.02, 0.03, 0.05])[arms]
        users[:50], clicks[:50] = 12345, arms[:50] == 0
        experiment.show(arms, 1.0 * clicks, weights.weigh(users))
        experiment.wait()
    assert experiment.totals[:, 0].argmax() == 2
    assert experiment.summary().probability_best[2] > 0.95
