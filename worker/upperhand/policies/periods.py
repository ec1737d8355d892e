"""Each arm's pulls and rewards, by the period in which the decisions opened."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from upperhand.policies.inputs import Floats

# The sums in `Periods.cells`. Rewards are scaled to [0, 1].
COUNT, REWARD, SQUARES, EXPOSURE = range(4)
TIMED = 4  # the exposure whose rewards come with their delays
AGE = 5  # that exposure times its age in seconds
SUMS = 6

MOST_PERIODS, FEWEST_PERIODS = 24, 6
MOST_CELLS = 100_000  # periods times arms, unless the fewest periods need more
SHORTEST_MS, FEWEST_PULLS = 1000, 64  # of a period
# When periods are merged, this weighs the comparisons that are lost against the detail in time.
KEEP_COMPARISONS = 30.0


@dataclass
class Periods:
    """A bounded number of periods: short ones for the recent past, and longer ones before them."""

    cells: Floats = field(default_factory=lambda: np.zeros((SUMS, 0, 0)))
    """[sum, period, arm]"""
    ends: Floats = field(default_factory=lambda: np.zeros(0))
    """The time in ms at which each period's latest decision opened."""
    levels: Floats = field(default_factory=lambda: np.zeros(0))
    """The logarithm of the factor by which each period moved all arms' rates."""
    volatility: float = 0.0
    """The variance of a step from one level to the next."""

    @property
    def most(self) -> int:
        return min(max(MOST_CELLS // max(self.cells.shape[2], 1), FEWEST_PERIODS), MOST_PERIODS)

    def add(self, arm: NDArray[np.intp], opened: Floats, sums: Floats) -> None:
        """Adds a column of `sums` for each observation, and opens the periods that they need."""
        self._extend(opened, sums[COUNT])
        size = self.cells[0].size
        cell = self.ends.searchsorted(opened) * self.cells.shape[2] + arm
        places = (cell + size * np.arange(SUMS)[:, None]).ravel()
        self.cells += np.bincount(places, sums.ravel(), SUMS * size).reshape(self.cells.shape)

    def _extend(self, opened: Floats, count: Floats) -> None:
        known = len(self.ends)
        new = opened > (self.ends[-1] if known else -np.inf)
        if not new.any():
            return
        opened, count = opened[new], np.maximum(count[new], 0.0)
        ends = opened.max(keepdims=True)
        parts = int(min((ends[0] - opened.min()) / SHORTEST_MS + 1, count.sum() / FEWEST_PULLS))
        if parts > 1:
            order, parts = opened.argsort(), min(parts, 4 * self.most)
            reached = count[order].cumsum()
            cuts = reached.searchsorted(reached[-1] * np.arange(1, parts) / parts)
            ends = np.union1d(opened[order[cuts]], ends)
        if known and self.cells[COUNT, -1].sum() < FEWEST_PULLS:
            self.ends[-1], ends = ends[0], ends[1:]
        empty = np.zeros((SUMS, len(ends), self.cells.shape[2]))
        self.cells = np.concatenate([self.cells, empty], axis=1)
        self.ends = np.concatenate([self.ends, ends])
        level = self.levels[-1] if known else 0.0
        self.levels = np.concatenate([self.levels, np.full(len(ends), level)])

    def merge(self, step_variances: Floats, precision: Floats) -> None:
        """Merges neighbours until few enough are left, each time the pair that is missed least.

        A merge fixes the step in level between the two for good. That costs much if the step is
        uncertain and the two had different arms. `precision` is what one unit of exposure tells
        about each arm, as a share of all that is known of it.
        """
        while len(self.ends) > self.most:
            exposure = np.maximum(self.cells[EXPOSURE], 0.0)
            sizes = exposure.sum(axis=1) + 1e-9
            pairs = sizes[:-1] + sizes[1:]
            newer = sizes.sum() - sizes.cumsum()[1:]
            moved = exposure[:-1] * sizes[1:, None] - exposure[1:] * sizes[:-1, None]
            lost = (moved * moved) @ precision * step_variances / pairs**2
            at = int((pairs / (newer + sizes[-1]) + KEEP_COMPARISONS * lost).argmin())

            factors = np.exp(self.levels[at : at + 2])
            merged = float(factors @ sizes[at : at + 2] / pairs[at])
            self.cells[EXPOSURE:, at : at + 2] *= factors[:, None] / merged
            self.cells[:, at + 1] += self.cells[:, at]
            self.levels[at + 1] = math.log(merged)
            kept = np.arange(len(sizes)) != at
            self.cells, self.ends = self.cells.compress(kept, axis=1), self.ends[kept]
            self.levels, step_variances = self.levels[kept], step_variances[kept[:-1]]
