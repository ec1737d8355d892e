"""`ucb` for one user at a time: each arm's bound is scaled by the user's affinity for it."""

import math

import numpy as np
from numpy.typing import NDArray

from upperhand.policies import contextual
from upperhand.policies.inputs import NO_ARM, Batch, Floats, Ints, Rules, Statistics
from upperhand.policies.menus import Menus, candidates, scratch, settle
from upperhand.policies.ucb import bounds, narrow, weigh
from upperhand.runtime.compiled import kernel, step

MOST_AFFINITIES_AT_ONCE = 1 << 20

# A model stands still between trainings, so always taking its favourite would ask a user the same
# question again and again. Arms close to the favourite share the request instead. Close means
# within this part of the user's liking for it, and within this many typical widths of a bound,
# so the sharing fades as evidence grows.
SHARED_LIKING = 0.4
SHARED_WIDTHS = 8.0


def pick(rules: Rules, statistics: Statistics, menus: Menus, batch: Batch) -> NDArray[np.float32]:
    """Settles the open requests, and returns each user's affinity for the arm that they got."""
    assert batch.affinity is not None
    crowd = float(batch.crowd)
    state = bounds(rules, statistics, batch.size * crowd)
    if menus.only.all():
        pool = np.unique(menus.listed)
    else:
        pool = statistics.in_play.nonzero()[0].astype(np.int32)
    used = np.ones(batch.size, np.float32)
    rows_at_once = max(MOST_AFFINITIES_AT_ONCE // max(len(pool), 1), 1)
    for first in range(0, batch.size if len(pool) else 0, rows_at_once):
        rows = np.arange(first, min(first + rows_at_once, batch.size), dtype=np.int32)
        affinity = np.ascontiguousarray(batch.affinity(rows, pool), np.float32)
        if batch.optimism is None:
            _pick(menus, *state, crowd, pool, first, affinity, used, *scratch(menus))
        else:
            optimism = np.ascontiguousarray(batch.optimism(rows, pool), np.float32)
            exposure, shared = crowd * state.answer_rate, contextual.SHARED_DOUBT
            contextual.pick(
                menus, state.mean, state.upper, state.weight, exposure, shared,
                pool, first, affinity, optimism, used, *scratch(menus),
            )  # fmt: skip
    return used


@step
def _after_a_pull(mean: float, upper: float, weight: float, exposure: float) -> float:
    """Ranking by this keeps an arm that is owed a sliver of a pull from taking a whole one."""
    return mean + (upper - mean) * math.sqrt(weight / (weight + exposure))


@step
def _share(
    arms: Ints,
    count: int,
    affinity: Floats,
    column: Ints,
    bound: Floats,
    widest: float,
    out: Floats,
) -> int:
    """Keeps the `arms` close to the favourite, and weighs them. 0 if the user has no tastes."""
    best = total = most = 0.0
    least = np.inf
    for at in range(count):
        liking = affinity[column[arms[at]]]
        out[at] = liking * bound[arms[at]]
        best, total = max(best, out[at]), total + liking
        least, most = min(least, liking), max(most, liking)
    if least == most or best == 0.0:
        return 0
    gap = min(SHARED_LIKING * (1.0 - total / (count * most)), widest)
    level = best * (1.0 - max(gap, 1e-9))
    close = 0
    for at in range(count):
        arms[close], out[close] = arms[at], out[at] - level
        close += out[close] > 0.0
    return close


@kernel
def _pick(
    menus: Menus,
    mean: Floats,
    upper: Floats,
    weight: Floats,
    lower: Floats,
    answer_rate: float,
    crowd: float,
    pool: Ints,
    first: int,
    affinity: NDArray[np.float32],
    used: NDArray[np.float32],
    arms: Ints,
    weights: Floats,
) -> None:
    offsets, listed, only, is_open, luck, arm, propensity, floor, marks = menus
    column, bound = np.empty(len(mean), np.int32), np.empty(len(mean))
    widths, heights = 0.0, 1e-300
    for at, one in enumerate(pool):
        column[one] = at
        bound[one] = _after_a_pull(mean[one], upper[one], weight[one], answer_rate)
        widths += weight[one] * (upper[one] - mean[one])
        heights += weight[one] * upper[one]
    widest = SHARED_WIDTHS * widths / heights
    for row in range(first, first + len(affinity)):
        if is_open[row]:
            count = candidates(row, offsets, listed, only, marks, pool, arms)
            close = _share(arms, count, affinity[row - first], column, bound, widest, weights)
            if not close:
                weigh(arms, count, mean, upper, weight, lower, weights)
            arm[row], chance = settle(arms, weights, close or count, luck[row], arm[row])
            propensity[row] += (1.0 - floor) * chance
        one = arm[row]
        if one != NO_ARM:
            used[row] = affinity[row - first, column[one]]
            narrow(one, crowd * answer_rate * used[row], mean, upper, weight)
            bound[one] = _after_a_pull(mean[one], upper[one], weight[one], answer_rate)
