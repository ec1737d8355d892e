"""Folds a method's weighted terms into one model."""

import numpy as np

from upperhand.factorization.cells import Array
from upperhand.factorization.method import PARTS, Term, TrainingSet
from upperhand.factorization.model import Model, to_reward
from upperhand.factorization.settings import require_finite

OPTIMISM = 2.5
"""How many times over an affinity counts the doubt about a user. Trying an arm also teaches."""

_VISITORS = 2000  # Each arm's mean is taken over this many.
_ARMS_AT_ONCE = 1024
_GOOD_ARM_QUANTILE = 0.9


def fold(data: TrainingSet, terms: list[Term], weights: Array, multiplicative: bool) -> Model:
    """`weights` is an intercept, and then one for each part of each term."""
    rows, cells = data.rows, data.cells
    users = cells.users[np.argsort(rows.user_keys[cells.users])]
    arms = np.flatnonzero(cells.arm_pulls)
    columns = [term.users.astype(np.float16)[users] for term in terms]
    user_factors = np.column_stack([np.ones(len(users), np.float16), *columns])
    expected, optimistic = (_arm_factors(terms, weights, arms, times) for times in (1, OPTIMISM))
    require_finite(user_factors, expected, optimistic)

    traffic = np.cumsum(cells.user_pulls[users])
    evenly = (np.arange(_VISITORS) + 0.5) / _VISITORS * traffic[-1]
    visitors = user_factors[traffic.searchsorted(evenly)].astype(np.float32)
    optimistic_means = _means(visitors, optimistic, multiplicative)
    if not multiplicative:
        # An affinity multiplies the arm's live mean. Over a mean near 0 it would be huge, and would
        # magnify any gap between the two means, so poor arms are measured against a good one.
        lift = np.maximum(np.quantile(optimistic_means, _GOOD_ARM_QUANTILE) - optimistic_means, 0)
        optimistic[:, 0] += lift
        optimistic_means = _means(visitors, optimistic, multiplicative)
    return Model(
        user_keys=rows.user_keys[users],
        user_factors=user_factors,
        arm_names=[rows.arm_names[arm] for arm in arms],
        arm_factors=expected,
        arm_means=_means(visitors, expected, multiplicative),
        optimistic_factors=optimistic,
        optimistic_means=optimistic_means,
        multiplicative=multiplicative,
        low=float(data.settings.low),
        high=float(data.settings.high),
    )


def _arm_factors(terms: list[Term], weights: Array, arms: Array, optimism: float) -> Array:
    levels, columns = weights[0], []
    for term, (of_arm, of_user, of_both) in zip(terms, weights[1:].reshape(-1, PARTS), strict=True):
        levels = levels + of_arm * term.arm_levels[arms]
        columns.append(of_user * term.typical_arm + of_both * term.arms[arms])
        columns[-1][:, len(term.typical_arm) - term.doubts :] *= optimism
    factors = np.column_stack([levels, *columns])
    return np.vstack([factors, factors.mean(0)], dtype=np.float32)


def _means(visitors: Array, arm_factors: Array, multiplicative: bool) -> Array:
    blocks = np.array_split(arm_factors, len(arm_factors) // _ARMS_AT_ONCE + 1)
    means = [to_reward(block @ visitors.T, multiplicative).mean(1) for block in blocks]
    return np.concatenate(means).clip(1e-9)
