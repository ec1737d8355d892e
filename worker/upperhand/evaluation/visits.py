"""Gathers a user's visits into one pull, for experiments in which users keep their arm."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from upperhand.evaluation.clusters import Codes, Flags, Floats


@dataclass(frozen=True)
class Visits:
    """Which rows of a log count as one user."""

    user: Codes
    """For each row."""
    first: Codes
    """Each user's earliest row."""

    @classmethod
    def gather(cls, keys: Codes, time: NDArray[np.int64], afresh: Flags | None = None) -> Self:
        """Rows with one key belong together, except that each of `afresh` starts a new user."""
        order = np.lexsort((time, keys) if afresh is None else (~afresh, time, keys))
        starts = np.diff(keys[order], prepend=-1) != 0
        if afresh is not None:
            starts |= afresh[order]
        user = np.empty(len(keys), np.intp)
        user[order] = starts.cumsum() - 1
        return cls(user, order[starts])

    def sum(self, values: Floats | Flags | None = None) -> Floats:
        """With no values, the number of each user's rows."""
        return np.bincount(self.user, values, len(self.first)).astype(np.float64)

    def reward(self, reward: Floats, most: float | None, units: Floats | float = 1.0) -> Floats:
        """Each user's total, held to `most`, or for None their mean rating. NaN is no rating.

        `units` says what each row's reward is worth.
        """
        known = ~np.isnan(reward)
        reward = np.where(known, reward, 0.0)
        worth, count = self.sum(reward * units), self.sum(known)
        divisor = count if most is None else self.sum(reward) / most
        return np.where(count > 0, worth / np.maximum(divisor, 1.0), np.nan)
