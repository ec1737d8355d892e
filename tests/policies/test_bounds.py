"""How far `ucb` gives an arm the benefit of doubt."""

import numpy as np
import pytest

from tests.policies.experiment import Experiment
from upperhand.policies import Counter
from upperhand.policies.bounding import bounds


def widths(experiment):
    mean, upper, *_ = bounds(experiment.rules, experiment.statistics, 1.0)
    return (upper - mean) * experiment.rules.high


def selling(pulls, sales, price, **rules):
    experiment = Experiment(len(pulls), **rules).having(pulls, sales)
    experiment.totals[:, [Counter.REWARD_SUM, Counter.REWARD_SQUARES]] *= [price, price**2]
    return experiment


def test_the_bound_is_wider_for_an_arm_that_has_had_less_than_its_part():
    behind = Experiment(2).having([1000, 100_000], [30, 3000])
    level = Experiment(2).having([1000, 1000], [30, 30])
    assert widths(behind)[0] > 1.3 * widths(level)[0]


def test_amounts_that_are_always_the_maximum_are_clicks():
    pulls, sales = [500, 9000], [10, 400]
    clicks = widths(Experiment(2).having(pulls, sales))
    assert widths(selling(pulls, sales, 40, high=40)) == pytest.approx(40 * clicks)


@pytest.mark.parametrize("orders", [[40, 60], [15, 300], [500, 20]])
@pytest.mark.parametrize("pulls", [30, 300])
def test_after_two_orders_every_arm_is_still_explored(orders, pulls):
    experiment = Experiment(3, high=1000)
    experiment.show(
        np.arange(3 * pulls) % 3, np.r_[orders[0], 0, 0, orders[1], [0] * (3 * pulls - 4)]
    )
    experiment.totals[:, Counter.SELECTIONS] = pulls
    choices = [experiment.wait().choose(1) for _ in range(100)]
    assert max(choice.propensity[0] for choice in choices) < 0.9
    assert {choice.arm[0] for choice in choices} == {0, 1, 2}
    assert experiment.summary().probability_best.max() < 0.8
