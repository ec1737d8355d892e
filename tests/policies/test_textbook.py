"""`ucb1`, `even` and `thompson` do what their names say."""

import math

import numpy as np
import pytest

from tests.policies.experiment import Experiment, lists
from upperhand.policies import Counter


def one_at_a_time(pulls, clicks, worth, menus):
    """UCB1 from the paper, with each new pull counted as no click yet."""
    pulls, chosen = list(pulls), []

    def index(arm):
        if not pulls[arm]:
            return math.inf
        bonus = math.sqrt(2 * math.log(sum(pulls)) / pulls[arm])
        return worth[arm] * clicks[arm] / pulls[arm] + bonus

    for menu in menus:
        chosen.append(max(menu, key=index))
        pulls[chosen[-1]] += 1
    return chosen


def played(arms, seed):
    rng = np.random.default_rng(seed)
    pulls = rng.integers(5, 300, arms) * (np.arange(arms) != 2)
    clicks, worth = rng.integers(1, 5, arms) * pulls // 5, rng.uniform(0.5, 3, arms)
    experiment = Experiment(arms, "ucb1", seed, pull_at_selection=True).having(pulls, clicks)
    experiment.statistics.unit_reward[:] = worth
    return experiment, (pulls, clicks, worth)


@pytest.mark.parametrize("size", [1, 2, 7, 100, 1500])
@pytest.mark.parametrize("arms", [4, 150])
def test_ucb1_gives_each_arm_what_the_one_at_a_time_rule_would(arms, size):
    experiment, state = played(arms, size)
    expected = one_at_a_time(*state, [range(arms)] * size)
    assert sorted(experiment.choose(size).arm) == sorted(expected)


def test_ucb1_follows_the_rule_request_by_request_under_eligibility():
    experiment, state = played(8, 1)
    menus = [experiment.rng.choice(8, 3, replace=False) for _ in range(500)]
    chosen = experiment.choose(500, eligibility=lists(menus)).arm
    assert chosen.tolist() == one_at_a_time(*state, menus)


def test_ucb1_tries_every_arm_once_in_no_fixed_order():
    firsts = set()
    for seed in range(30):
        experiment = Experiment(4, "ucb1", seed)
        first = experiment.choose(1)
        assert first.propensity[0] == 0.25
        firsts.add(first.arm[0])
        assert sorted([*experiment.select(1), *experiment.select(3)]) == [0, 1, 2, 3]
    assert firsts == {0, 1, 2, 3}


@pytest.mark.parametrize("eligibility", [None, lists([[0, 1, 2]] * 12)])
def test_even_fills_the_least_tried_arms_whatever_they_earn(eligibility):
    experiment = Experiment(3, "even").having([10, 4, 20], [10, 0, 20])
    experiment.importing([0, 5000, 0], [0, 0, 0])
    experiment.select(12, eligibility=eligibility)
    assert experiment.totals[:, Counter.SELECTIONS].tolist() == [13, 13, 20]


@pytest.mark.parametrize("losers", [0, 1100])
@pytest.mark.parametrize("excluding", [False, True])
def test_thompson_chooses_an_arm_as_often_as_it_is_best(excluding, losers):
    experiment = Experiment(2 + losers, "thompson", floor=0)
    experiment.having([1, 1] + [500] * losers, [1, 0] + [0] * losers)
    eligibility = lists([[]] * 100, only=False) if excluding else None
    chosen = [experiment.choose(100, eligibility=eligibility).arm for _ in range(50)]
    assert np.mean(np.equal(chosen, 0)) == pytest.approx(5 / 6, abs=0.05)  # Beta(2, 1) > Beta(1, 2)
