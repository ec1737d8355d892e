"""`ucb` for one user at a time: each arm's bound is scaled by the user's affinity for it."""

import numpy as np
from numpy.typing import NDArray

from upperhand.policies.compiled import kernel
from upperhand.policies.inputs import NO_ARM, Batch, Flags, Floats, Ints, Rules, Statistics
from upperhand.policies.menus import Menus, candidates, settle
from upperhand.policies.ucb import bounds, narrow, weigh

MOST_AFFINITIES_AT_ONCE = 1 << 20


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
    scratch = np.empty(len(pool) + 1, np.int32), np.empty(len(pool)), np.empty((2, len(mean)))
    exposure = float(batch.crowd) * answer_rate
    rows_at_once = max(MOST_AFFINITIES_AT_ONCE // max(len(pool), 1), 1)
    for first in range(0, batch.size if len(pool) else 0, rows_at_once):
        rows = np.arange(first, min(first + rows_at_once, batch.size), dtype=np.int32)
        affinity = np.ascontiguousarray(batch.affinity(rows, pool), np.float32)
        _pick(*menus, mean, upper, weight, exposure, pool, column, first, affinity, used, *scratch)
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
    pool: Ints,
    column: Ints,
    first: int,
    affinity: NDArray[np.float32],
    used: NDArray[np.float32],
    arms: Ints,
    weights: Floats,
    scaled: Floats,
) -> None:
    for row in range(first, first + len(affinity)):
        if is_open[row]:
            count = candidates(row, offsets, listed, only, marks, pool, arms)
            for at in range(count):
                one = arms[at]
                scaled[0, one] = affinity[row - first, column[one]] * mean[one]
                scaled[1, one] = affinity[row - first, column[one]] * upper[one]
            weigh(arms, count, scaled[0], scaled[1], weight, weights)
            arm[row], chance = settle(arms, weights, count, luck[row], arm[row])
            propensity[row] += (1.0 - floor) * chance
        if arm[row] != NO_ARM:
            used[row] = affinity[row - first, column[arm[row]]]
            narrow(arm[row], exposure * used[row], mean, upper, weight)
