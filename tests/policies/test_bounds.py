"""How far `ucb` gives an arm the benefit of doubt."""

import pytest

from tests.policies.experiment import Experiment
from upperhand.policies import Counter, drift
from upperhand.policies.bounding import bounds


def widths(experiment):
    mean, upper, *_ = bounds(experiment.rules, experiment.statistics, 1.0)
    return (upper - mean) * experiment.rules.high


def selling(pulls, sales, price, **rules):
    experiment = Experiment(len(pulls), **rules).having(pulls, sales)
    experiment.totals[:, [Counter.REWARD_SUM, Counter.REWARD_SQUARES]] *= [price, price**2]
    return experiment


def test_two_arms_are_explored_no_more_than_ten_that_share_the_same_pulls():
    two = Experiment(2).having([10_000, 90_000], [300, 2700])
    ten = Experiment(10).having([10_000] * 10, [300] * 10)
    assert widths(two)[0] == pytest.approx(widths(ten)[0], rel=0.01)


def test_amounts_get_narrower_bounds_than_ratings_with_the_same_sums():
    amounts, ratings = (
        widths(selling([10_000] * 2, [300] * 2, 40, high=1000, silence_is_zero=silence))
        for silence in (True, False)
    )
    assert amounts / ratings == pytest.approx(0.925, abs=0.02)


def test_amounts_that_are_always_the_maximum_are_clicks():
    pulls, sales = [500, 9000], [10, 400]
    clicks = widths(Experiment(2).having(pulls, sales))
    assert widths(selling(pulls, sales, 40, high=40)) == pytest.approx(40 * clicks)


def test_a_loser_is_probed_half_as_much_for_amounts_as_for_clicks():
    def owed(price):
        experiment = selling([20_000, 200_000], [200, 10_000], price, high=1000)
        drift.age(
            experiment.totals.T,
            experiment.totals[:, Counter.REWARD_SUM] / 1000,
            experiment.statistics.memory.T,
            1.0,
        )
        return bounds(experiment.rules, experiment.statistics, 1.0).weight[0]

    assert owed(1000) == pytest.approx(40, rel=0.05)
    assert owed(10) == pytest.approx(20, rel=0.1)
