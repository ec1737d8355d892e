"""Separates what moves all arms together, such as the hour or a sale, from the arms' own rates.

An arm's expected reward in a period is its exposure, times its own rate, times the period's level.
The log level is a random walk whose step size is learned. In a steady world the steps shrink to
nothing and the rates are plain means. In a moving one arms are compared only within periods.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from upperhand.policies.inputs import Floats
from upperhand.policies.periods import FEWEST_PULLS, Periods
from upperhand.policies.pooling import prior_of

LEAST_VOLATILITY = 5e-5  # the variance of a step
CAUTION = 1.9  # the volatility grows only while the steps are this many times what noise explains
# A new arm often comes with a campaign, so the step at which new arms take over has this variance.
NEW_ARMS_STEP = 0.4
MOST_LEVEL = 30.0
UNDERSTATED = 2.0  # merged periods hide some of the doubt about levels, so what is left is doubled
# Arms get more pulls after a lucky start and then do worse. Among so many arms or more, that would
# pass for a fall of the level, so their rates get a prior, which expects it.
MANY_ARMS = 50


class Fit(NamedTuple):
    """The periods' log levels, and how well they are known."""

    levels: Floats
    covariance: Floats
    step_variances: Floats
    """The uncertainty that is left in each step from one period to the next."""
    volatility: float


def fit(exposure: Floats, reward: Floats, noise: float, periods: Periods) -> Fit:
    """Improves on the last fit by Newton's method. The arrays are by period and arm.

    `noise` is the variance of a sum of rewards over its mean.
    """
    levels, volatility = periods.levels, max(periods.volatility, LEAST_VOLATILITY)
    steps = _steps(len(levels))
    # An arm joins in the middle of a period, so it is new at the start and the end of that one.
    before = exposure.cumsum(axis=0)[np.maximum(np.arange(len(levels) - 1) - 1, 0)]
    new = before < FEWEST_PULLS / 4
    jumps = NEW_ARMS_STEP * (exposure[1:] * new).sum(axis=1) / (exposure[1:].sum(axis=1) + 1e-9)
    by_period, by_arm = reward.sum(axis=1) / noise, reward.sum(axis=0) / noise
    shape, typical = _prior(by_arm, np.exp(levels) @ exposure)
    by_arm = by_arm + shape
    for _ in range(12):
        spread = exposure * np.exp(levels)[:, None]
        spread /= spread.sum(axis=0) + typical + 1e-100
        expected, allowed = spread @ by_arm, volatility + jumps
        prior = (steps.T / allowed) @ steps
        # The 1 pins the mean level, which the arms' rates could otherwise trade against.
        covariance = np.linalg.inv(np.diag(expected) - (spread * by_arm) @ spread.T + prior + 1.0)
        change = covariance @ (by_period - expected - prior @ levels)
        largest = float(np.abs(change).max())
        levels = levels + change / max(largest, 1.0)

        # MacKay's update: the steps that were taken, against those that the data could determine.
        variances = ((steps @ covariance) * steps).sum(axis=1)
        taken = (steps @ levels) / allowed
        free = max(float(((1.0 - variances / allowed) / allowed).sum()), 1e-9)
        earlier = volatility
        volatility *= float(taken @ taken) / (CAUTION * free)
        volatility = min(max(volatility, LEAST_VOLATILITY), 1.0)
        if largest < 0.1 and volatility < 1.5 * earlier:
            break
    return Fit(np.maximum(levels - levels.max(), -MOST_LEVEL), covariance, variances, volatility)


def _prior(clicks: Floats, exposure: Floats) -> tuple[float, float]:
    """The clicks and the exposure that it adds to each arm."""
    pulled = exposure > 0
    if np.count_nonzero(pulled) < MANY_ARMS or clicks[pulled].sum() < 1:
        return 0.0, 0.0
    mean, shape = prior_of(clicks[pulled], exposure[pulled])
    return shape, shape / mean


def comparison_variance(exposure: Floats, shares: Floats, covariance: Floats) -> Floats:
    """What unknown levels add to the variance of each arm's log rate, against a mix of arms.

    It is 0 for an arm that was pulled at the same times as the arms that have the `shares`.
    """
    spread = exposure / (exposure.sum(axis=0) + 1e-100)
    apart = spread - (spread @ shares)[:, None]
    variance: Floats = np.maximum((apart * (covariance @ apart)).sum(axis=0), 0.0)
    return UNDERSTATED * variance


def worth(variance: Floats, rates: Floats, pulls: Floats) -> Floats:
    """The share of each arm's pulls that would alone be as uncertain as all are with `variance`."""
    return 1.0 / (1.0 + variance * rates * pulls / np.maximum(1.0 - rates, 0.1))


def is_steady(exposure: Floats, reward: Floats, noise: float) -> bool:
    """Whether one constant rate for each arm explains every period's rewards."""
    expected = exposure @ (reward.sum(axis=0) / (exposure.sum(axis=0) + 1e-100))
    misfit = ((reward.sum(axis=1) - expected) ** 2 / (expected + noise)).sum() / noise
    return bool(misfit < len(expected) + 3.0 * np.sqrt(2.0 * len(expected)) + 1e-9)


@cache
def _steps(periods: int) -> Floats:
    """The matrix that turns levels into the steps between them."""
    return np.diff(np.eye(periods), axis=0)
