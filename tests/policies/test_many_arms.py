"""The evidence among many arms, each of which has few pulls."""

import numpy as np
import pytest

from tests.policies.experiment import Experiment


@pytest.mark.parametrize("sale", [1, 2])
def test_lucky_arms_that_fall_back_are_not_taken_for_a_fall_of_the_level(sale):
    experiment = Experiment(2000)
    rates = experiment.rng.gamma(4, 0.01, 2000)
    clicks = experiment.rng.binomial(20, rates)
    experiment.having(np.full(2000, 20), clicks).wait(10)
    pulls = 100 * (clicks >= 2)
    experiment.having(pulls, experiment.rng.binomial(pulls, sale * rates))
    for _ in range(3):
        experiment.wait(10)
    levels = experiment.evidence.periods.levels
    assert np.exp(levels[-1] - levels[0]) == pytest.approx(sale, rel=0.15)
