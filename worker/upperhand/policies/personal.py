"""`ucb` for one user at a time: each arm's bound is scaled by the user's affinity for it."""

import numpy as np
from numpy.typing import NDArray

from upperhand.policies.compiled import kernel
from upperhand.policies.inputs import NO_ARM, Batch, Flags, Floats, Ints, Rules, Statistics
from upperhand.policies.menus import Menus, candidates, settle
from upperhand.policies.ucb import bounds, narrow, weigh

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
    mean, upper, weight, answer_rate = bounds(rules, statistics, batch.size * float(batch.crowd))
    if menus.only.all():
        pool = np.unique(menus.listed)
    else:
        pool = statistics.in_play.nonzero()[0].astype(np.int32)
    column = np.empty(len(mean), np.int32)
    column[pool] = np.arange(len(pool))
    used = np.ones(batch.size, np.float32)
    scratch = np.empty(len(pool) + 1, np.int32), np.empty(len(pool))
    exposure = float(batch.crowd) * answer_rate
    evidence = weight * statistics.in_play
    widest = SHARED_WIDTHS * float(evidence @ (upper - mean) / (evidence @ upper + 1e-300))
    rows_at_once = max(MOST_AFFINITIES_AT_ONCE // max(len(pool), 1), 1)
    for first in range(0, batch.size if len(pool) else 0, rows_at_once):
        rows = np.arange(first, min(first + rows_at_once, batch.size), dtype=np.int32)
        affinity = np.ascontiguousarray(batch.affinity(rows, pool), np.float32)
        _pick(
            *menus,
            mean,
            upper,
            weight,
            exposure,
            widest,
            pool,
            column,
            first,
            affinity,
            used,
            *scratch,
        )
    return used


@kernel
def _pick(
    offsets: Ints,
    listed: Ints,
    only: Flags,
    is_open: Flags,
    luck: Floats,
    arm: Ints,
    propensity: Floats,
    floor: float,
    marks: Ints,
    mean: Floats,
    upper: Floats,
    weight: Floats,
    exposure: float,
    widest: float,
    pool: Ints,
    column: Ints,
    first: int,
    affinity: NDArray[np.float32],
    used: NDArray[np.float32],
    arms: Ints,
    weights: Floats,
) -> None:
    for row in range(first, first + len(affinity)):
        if is_open[row]:
            count = candidates(row, offsets, listed, only, marks, pool, arms)
            best = total = 0.0
            least, most = np.inf, 0.0
            for at in range(count):
                liking = affinity[row - first, column[arms[at]]]
                weights[at] = liking * upper[arms[at]]
                best, total = max(best, weights[at]), total + liking
                least, most = min(least, liking), max(most, liking)
            if least == most or best == 0.0:
                weigh(arms, count, mean, upper, weight, weights)
            else:
                gap = min(SHARED_LIKING * (1.0 - total / (count * most)), widest)
                level = best * (1.0 - max(gap, 1e-9))
                close = 0
                for at in range(count):
                    arms[close], weights[close] = arms[at], weights[at] - level
                    close += weights[close] > 0.0
                count = close
            arm[row], chance = settle(arms, weights, count, luck[row], arm[row])
            propensity[row] += (1.0 - floor) * chance
        if arm[row] != NO_ARM:
            used[row] = affinity[row - first, column[arm[row]]]
            narrow(arm[row], exposure * used[row], mean, upper, weight)
