"""What a review hands to the policies, and how it combines with the totals of the moment.

The functions take one arm's rows when compiled, and all arms' columns (`totals.T`) under numpy.
"""

from typing import Any, NamedTuple

import numpy as np

from upperhand.policies.inputs import Counter, Floats

# The columns of `Totals` as plain integers, which compiled code can index with.
SELECTIONS, SHOWN, PULLS, OBSERVED, EXPOSURE, REWARD_SUM, REWARD_SQUARES = range(7)
IMPORTED_PULLS, IMPORTED_REWARD_SUM, IMPORTED_REWARD_SQUARES = range(7, len(Counter))

# The columns of `Estimates.arms`, with rewards scaled to [0, 1].
COUNT, SUM, SQUARES = range(3)  # plain sums over the periods, which give the dispersion
FAIR_EXPOSURE, FAIR_REWARD = 3, 4  # a plain sample that would tell as much as the periods do
AWAITED = 5  # the further exposure whose rewards are still on their way
OWED = 6  # the exposure that probes should give the arm
WIDTH = 7


class Estimates(NamedTuple):
    """The result of the last review. Each array has a row for each arm."""

    arms: Floats
    seen: Floats
    """The totals at that review."""
    forgotten: Floats
    """The part of each of those totals that the half-life has taken."""
    level: float
    """The exposure that one pull adds now."""
    promptness: float
    """How far the totals since the review count. They mislead if rewards come late."""


def traffic(totals: Any, forgotten: Any) -> tuple[Any, Any, Any, Any]:
    """Live selections, those of them shown, pulls and observed pulls."""
    return (
        np.maximum(totals[SELECTIONS] - forgotten[SELECTIONS], 0.0),
        np.maximum(totals[SHOWN] - forgotten[SHOWN], 0.0),
        np.maximum(totals[PULLS] - forgotten[PULLS], 0.0),
        np.maximum(totals[OBSERVED] - forgotten[OBSERVED], 0.0),
    )


def since(totals: Any, earlier: Any) -> tuple[Any, Any, Any, Any]:
    """The exposure, observed pulls, reward sum and reward squares that `earlier` lacks."""
    return (
        totals[EXPOSURE] - earlier[EXPOSURE],
        totals[OBSERVED] - earlier[OBSERVED],
        totals[REWARD_SUM] - earlier[REWARD_SUM],
        totals[REWARD_SQUARES] - earlier[REWARD_SQUARES],
    )


def history(totals: Any, forgotten: Any, history_weight: float) -> tuple[Any, Any, Any]:
    """The most pulls that the imports may weigh now, and their mean reward and mean square."""
    pulls = np.maximum(totals[IMPORTED_PULLS], 1e-9)
    left = np.maximum(totals[IMPORTED_PULLS] - forgotten[IMPORTED_PULLS], 0.0)
    most = left * np.minimum(history_weight / pulls, 1.0)
    return most, totals[IMPORTED_REWARD_SUM] / pulls, totals[IMPORTED_REWARD_SQUARES] / pulls
