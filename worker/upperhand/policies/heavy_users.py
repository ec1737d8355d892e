"""Limits what one user can teach an experiment."""

import numpy as np
from numpy.typing import NDArray

from upperhand.policies.inputs import Floats
from upperhand.runtime.user_keys import NO_USER

# A user is heavy with more recent decisions than this, and than so many times the median user's.
FEWEST_DECISIONS = 20
TIMES_THE_MEDIAN = 10
LEAST_WEIGHT = 1 / 1024

RECENT = 30_000  # decisions, after which all counts are halved; twice as many fit 16 bits
BITS = 11
CELLS = 1 << BITS
_MIXERS = np.array([[0x9E3779B97F4A7C15], [0xBF58476D1CE4E5B9]], np.uint64)
_ROW_STARTS = np.array([[0], [CELLS]])


class UserWeights:
    """Weighs the decisions of one experiment in one selector, by a count-min sketch of its users.

    When users outnumber the sketch's cells, the median cell holds several of them. The limit then
    rises to about half a percent of the traffic, below which a user can do little harm.
    """

    __slots__ = ("_anonymous", "_counts", "_decisions")

    def __init__(self) -> None:
        self._counts: NDArray[np.uint16] | None = None
        self._decisions = self._anonymous = 0

    def weigh(self, user_keys: NDArray[np.uint64]) -> Floats:
        """A weight in (0, 1] for each new decision. A key of 0 means no user.

        Beyond the limit the weight falls with the square of the user's decisions, so that all of
        them together weigh about twice the limit.
        """
        if len(user_keys) > RECENT:
            parts = np.array_split(user_keys, -(-len(user_keys) // RECENT))
            return np.concatenate([self.weigh(part) for part in parts])
        if self._decisions > RECENT:
            self._decisions, self._anonymous = self._decisions // 2, self._anonymous // 2
            self._counts = None if self._counts is None else self._counts // 2
        weights, named = np.ones(len(user_keys)), user_keys != NO_USER
        keys = user_keys[named]
        self._decisions += len(user_keys)
        self._anonymous += len(user_keys) - len(keys)
        if not len(keys):
            return weights

        if self._counts is None:
            self._counts = np.zeros(2 * CELLS, np.uint16)
        cells = (keys * _MIXERS >> np.uint64(64 - BITS)).astype(np.intp) + _ROW_STARTS
        np.add.at(self._counts, cells.ravel(), np.uint16(1))
        counts = self._counts[cells].min(axis=0)
        if counts.max() > FEWEST_DECISIONS:
            limit = max(FEWEST_DECISIONS, TIMES_THE_MEDIAN * self._median(self._counts[:CELLS]))
            weights[named] = np.clip((limit / counts) ** 2, LEAST_WEIGHT, 1.0)
        return weights

    def _median(self, counts: NDArray[np.uint16]) -> float:
        """Of the cells in use, as if each decision with no user had come from a new one."""
        used = counts[counts > 0]
        singles = min(self._anonymous, CELLS - len(used))
        middle = (len(used) + singles) // 2 - singles
        median = np.partition(used, middle)[middle] if middle >= 0 else 1
        return float(median) + self._anonymous / CELLS
