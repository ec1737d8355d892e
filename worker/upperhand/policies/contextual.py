"""`ucb` under a model that knows its own doubt: each bound is scaled by an optimistic affinity."""

import numpy as np
from numpy.typing import NDArray

from upperhand.policies.inputs import NO_ARM, Floats, Ints
from upperhand.policies.menus import Menus, candidates, settle
from upperhand.policies.ucb import narrow
from upperhand.runtime.compiled import kernel

# Arms share a request if they come within this part of the favourite's own doubt.
SHARED_DOUBT = 0.4


@kernel
def pick(
    menus: Menus,
    mean: Floats,
    upper: Floats,
    weight: Floats,
    exposure: float,
    shared: float,
    pool: Ints,
    first: int,
    affinity: NDArray[np.float32],
    optimism: NDArray[np.float32],
    used: NDArray[np.float32],
    arms: Ints,
    weights: Floats,
) -> None:
    """Settles the requests from `first` on. The matrices have a column for each arm of `pool`."""
    offsets, listed, only, is_open, luck, arm, propensity, floor, marks = menus
    column = np.empty(len(mean), np.int32)
    for at, one in enumerate(pool):
        column[one] = at
    for row in range(first, first + len(affinity)):
        likely, hoped = affinity[row - first], optimism[row - first]
        if is_open[row]:
            count, level = candidates(row, offsets, listed, only, marks, pool, arms), 0.0
            for at in range(count):
                one = arms[at]
                weights[at] = hoped[column[one]] * upper[one]
                doubt = max(weights[at] - likely[column[one]] * mean[one], 1e-9 * weights[at])
                level = max(level, weights[at] - shared * doubt)
            for at in range(count):
                weights[at] = max(weights[at] - level, 0.0)
            arm[row], chance = settle(arms, weights, count, luck[row], arm[row])
            propensity[row] += (1.0 - floor) * chance
        if arm[row] != NO_ARM:
            used[row] = likely[column[arm[row]]]
            narrow(arm[row], exposure * used[row], mean, upper, weight)
