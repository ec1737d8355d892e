"""Intervals that may be looked at any number of times.

A likelihood ratio, averaged over the effects that there could be, is a martingale while there is
none. It then reaches 1 / `ERROR_RATE` at any time at all with a chance of at most `ERROR_RATE`
(Ville's inequality). The weights of the effects decide how soon one is found, and never whether
the interval is valid.
"""

import math

import numpy as np
from numpy.typing import NDArray

ERROR_RATE = 0.05
# Log-normal weights for an effect's relative size, each as its share, its median and its spread.
# Most go to lifts near 5%, which take long and are still worth waiting for.
_LIKELY_EFFECTS = ((0.7, 0.05, 0.3), (0.3, 0.12, 1.6))

_EFFECTS = np.geomspace(1e-4, 100.0, 120)
_WEIGHTS = sum(
    share / spread * np.exp(-0.5 * (np.log(_EFFECTS / median) / spread) ** 2)
    for share, median, spread in _LIKELY_EFFECTS
)
_SIGNED_EFFECTS = np.concatenate([-_EFFECTS, _EFFECTS])
_LOG_WEIGHTS = np.tile(np.log(_WEIGHTS / (2 * np.sum(_WEIGHTS))), 2)


def margin(error: float, scale: float) -> float:
    """Half the width of a 95% confidence sequence around a normal estimate.

    `error` is its standard error, and `scale` is what effects are relative to, such as the mean.
    """
    if error == 0:
        return 0.0
    effects = _SIGNED_EFFECTS * max(scale / error, 1e-3)
    costs = _LOG_WEIGHTS - effects**2 / 2 + math.log(ERROR_RATE)
    # One effect alone would reach the bar here. The log of the sum is convex, so Newton's method
    # comes down from there without overshooting.
    z = float((-costs / effects)[effects > 0].min())
    while True:
        terms: NDArray[np.float64] = np.exp(costs + z * effects)
        step = math.log(terms.sum()) * float(terms.sum() / (terms @ effects))
        if step < 1e-6 * z:
            return float(z * error)
        z -= step
