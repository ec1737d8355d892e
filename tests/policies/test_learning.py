"""The policies that are meant to earn find the best arm, whatever gets in the way."""

import numpy as np
import pytest

from tests.policies.experiment import Experiment, lists
from upperhand.policies import Counter

pytestmark = pytest.mark.parametrize("policy", ["ucb", "thompson"])


@pytest.mark.parametrize("shown", [1.0, 0.2])
def test_the_best_arm_takes_over(policy, shown):
    experiment = Experiment(4, policy)
    experiment.play([0.01, 0.02, 0.05, 0.03], int(40 / shown), shown=shown)
    assert experiment.play([0.01, 0.02, 0.05, 0.03], 10, shown=shown)[2] > 0.9


def test_a_click_is_worth_its_arms_unit_reward(policy):
    experiment = Experiment(2, policy)
    experiment.statistics.unit_reward[1] = 4
    assert experiment.play([0.1, 0.05], 40)[1] > 0.9


@pytest.mark.parametrize("arms", [2, 3])
def test_an_arm_that_never_renders_falls_away(policy, arms):
    experiment, rates, shown = Experiment(arms, policy), [0.05, 0.04, 0.03], [0, 1, 1]
    experiment.play(rates, 20, shown=shown)
    assert experiment.play(rates, 20, shown=shown)[0] < 0.03


def test_live_traffic_overturns_a_million_imported_rows(policy):
    experiment = Experiment(3, policy).importing([1e6] * 3, [50_000, 30_000, 30_000])
    assert experiment.count(experiment.choose(100).arm).argmax() == 0
    experiment.play([0.03, 0.03, 0.05], 100)
    assert experiment.play([0.03, 0.03, 0.05], 10)[2] > 0.9


@pytest.mark.parametrize("history", [[0.4, 0.03, 0.05], [0.4, 0.03, 0.005]])
def test_biased_history_names_no_winner_and_live_traffic_soon_overrules_it(policy, history):
    experiment = Experiment(3, policy).importing([5000] * 3, 5000 * np.array(history)).wait()
    assert experiment.summary().mean == pytest.approx(history)
    assert experiment.summary().probability_best == pytest.approx(1 / 3, abs=0.01)
    assert experiment.play([0.01, 0.03, 0.06], 48, size=100)[0] < 0.2
    assert experiment.play([0.01, 0.03, 0.06], 20, size=100)[2] > 0.8


def test_history_with_no_weight_changes_nothing(policy):
    experiment = Experiment(2, policy, history_weight=0).importing([1e6] * 2, [9e5, 0])
    assert experiment.count(experiment.choose(2000).arm) == pytest.approx(1000, abs=80)


def test_choices_made_elsewhere_are_learned_from(policy):
    experiment = Experiment(2, policy).having([2000, 2000], [20, 200])
    experiment.totals[:, [Counter.SELECTIONS, Counter.SHOWN]] = 0
    assert experiment.count(experiment.choose(500).arm)[1] > 490


def test_an_arm_that_is_rarely_eligible_wins_when_it_is(policy):
    experiment, rates = Experiment(4, policy), [0.02, 0.05, 0.03, 0.1]
    rare = lists([[0, 1, 2, 3]] * 25 + [[0, 1, 2]] * 475)
    experiment.play(rates, 100, eligibility=lambda: rare)
    shares = experiment.play(rates, 20, eligibility=lambda: rare)
    assert shares[3] > 0.045
    assert shares[1] > 0.9


def test_the_runner_up_is_found_while_the_best_arm_is_often_excluded(policy):
    experiment, rates = Experiment(4, policy), [0.02, 0.05, 0.03, 0.3]
    half = lists([[3], []] * 250, only=False)
    experiment.play(rates, 100, eligibility=lambda: half)
    assert min(experiment.play(rates, 20, eligibility=lambda: half)[[1, 3]]) > 0.45


def test_arms_that_are_never_eligible_do_not_stop_exploration(policy):
    experiment = Experiment(5000, policy)
    experiment.having([100_000, 100] + [0] * 4998, [5000, 3] + [0] * 4998)
    assert experiment.count(experiment.choose(500, eligibility=lists([[0, 1]] * 500)).arm)[1] > 25


def test_rare_ratings_on_their_own_scale_are_learned(policy):
    experiment = Experiment(3, policy, low=-2, high=2, silence_is_zero=False)

    def ratings(arms):
        given = experiment.rng.binomial(4, np.array([0.2, 0.45, 0.3])[arms]) - 2.0
        return np.where(experiment.rng.random(len(arms)) < 0.05, given, np.nan)

    assert experiment.play([1, 1, 1], 60, rewards=ratings)[1] > 0.8


@pytest.mark.parametrize("high", [500, 1e6])
def test_large_amounts_beat_frequent_small_ones_however_generous_the_maximum(policy, high):
    experiment = Experiment(2, policy, high=high)

    def amounts(arms):
        return np.array([10, 60])[arms] * experiment.rng.lognormal(0, 0.5, len(arms))

    experiment.play([0.06, 0.02], 80, rewards=amounts)
    assert experiment.play([0.06, 0.02], 10, rewards=amounts)[1] > 0.9
