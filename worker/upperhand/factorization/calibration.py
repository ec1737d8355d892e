"""Weighs a method's terms on rows that it has not seen, and scores the result."""

import numpy as np

from upperhand.factorization.cells import Array
from upperhand.factorization.model import to_reward

_NEWTON_STEPS = 25
_LEAST_RATE = 1e-12


def calibrate(
    values: Array,
    rewards: Array,
    older: Array,
    prior_weights: Array,
    multiplicative: bool,
    exposure: Array,
) -> Array:
    """The intercept and then a weight for each column of `values`, which stay near `prior_weights`.

    Rewards drift, so the intercept is that of the rows that are not `older`.
    """
    return _regress(
        np.c_[values, older], rewards, np.r_[prior_weights, 0], multiplicative, exposure
    )[:-1]


def _regress(
    values: Array, rewards: Array, prior_weights: Array, multiplicative: bool, exposure: Array
) -> Array:
    """Least squares, or Poisson regression if the terms add up to a logarithm."""
    centre = values.mean(0)
    design = np.c_[np.ones(len(values)), values - centre]
    start = np.r_[centre @ prior_weights, prior_weights]
    mean = max(rewards.mean(), _LEAST_RATE)
    noise = max(rewards.var(), _LEAST_RATE) / (mean if multiplicative else 1)
    # A weight is believed to within about a half.
    stiffness = noise * np.diag(np.r_[1.0, np.full(len(prior_weights), 4.0)])
    weights: Array = start.copy()
    for _ in range(_NEWTON_STEPS):
        fitted = design @ weights
        curvature = exposure
        if multiplicative:
            fitted = to_reward(fitted, multiplicative)
            curvature = exposure * fitted
        gradient = design.T @ (rewards - exposure * fitted) - stiffness @ (weights - start)
        step = np.linalg.solve((design.T * curvature) @ design + stiffness, gradient)
        largest = np.abs(step).max()
        weights += step / max(largest, 1) if multiplicative else step
        if largest < 1e-3 or not multiplicative:
            break
    weights[0] -= centre @ weights[1:]
    return weights


def best_fit(
    values: Array,
    rewards: Array,
    older: Array,
    prior_weights: Array,
    multiplicative: bool,
    exposure: Array,
) -> Array:
    """Each row's prediction under the weights that suit these rows."""
    values = np.c_[values, older]
    weights = _regress(values, rewards, np.r_[prior_weights, 0], multiplicative, exposure)
    fitted: Array = exposure * to_reward(weights[0] + values @ weights[1:], multiplicative)
    return fitted


def losses(predictions: Array, rewards: Array, squared: bool) -> Array:
    """Each row's squared error, or else its log loss."""
    rates = predictions.clip(_LEAST_RATE, 1 - 1e-3)
    likelihoods: Array = rewards * np.log(rates) + (1 - rewards) * np.log1p(-rates)
    errors: Array = (predictions - rewards) ** 2
    return errors if squared else -likelihoods


def nats_gained(predictions: Array, baseline: Array, rewards: Array, squared: bool) -> Array:
    """For each row, the logarithm of how much more likely `predictions` make its reward."""
    gains: Array = losses(baseline, rewards, squared) - losses(predictions, rewards, squared)
    error = max(float(np.square(baseline - rewards).mean()), _LEAST_RATE)
    # Amounts vary less than clicks of the same mean, so each one says more.
    return gains / error * (0.5 if squared else float(np.mean(baseline * (1 - baseline))))
