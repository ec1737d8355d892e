import numpy as np

from benchmarks.stopping import play
from tests.policies.experiment import Experiment
from upperhand.evaluation.stopping import settled_arm


def settled(pulls, clicks, tolerance=0.05, units=1.0):
    experiment = Experiment(len(pulls)).having(np.array(pulls), np.array(clicks)).wait()
    experiment.statistics.unit_reward[:] = units
    return settled_arm(experiment.statistics, tolerance)


def test_it_takes_a_clear_lead_over_every_arm():
    assert settled([1000, 1000], [50, 100]) == 1
    assert settled([1000, 1000], [80, 100]) is None
    assert settled([1000, 1000, 0], [50, 100, 0]) is None
    assert settled([1000, 1000, 5], [50, 100, 0]) is None
    assert settled([1000], [100]) is None


def test_equal_arms_conclude_once_they_are_surely_within_the_tolerance():
    assert settled([20_000] * 2, [2000] * 2) is None
    assert settled([20_000] * 2, [2000] * 2, tolerance=0.2) is not None
    assert settled([200_000] * 2, [20_000] * 2) is not None


def test_it_goes_by_what_a_click_is_worth():
    assert settled([1000, 1000], [50, 100], units=[4, 1]) == 0


def test_looking_after_every_batch_seldom_names_an_arm_that_is_only_just_too_poor():
    winners = [play([0.3, 0.2845], 0, "even", 200_000, seed)[0] for seed in range(20)]
    assert winners.count(1) <= 1 and winners.count(0) >= 16
