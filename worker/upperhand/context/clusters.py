"""Groups of similar contexts. As columns, they let a sum of tables learn how keys act together."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from upperhand.context.coding import Cells, nearest
from upperhand.context.vocabulary import Column

SIZES: tuple[int, ...] = (8, 16, 32, 64)
# Several clusterings of each size smooth out their chance borders, which a large log hardly needs.
MOST_REPEATS, REPEATED_ROWS = 3, 1_000_000
FEWEST_NUMBERS = 2
FEWEST_MEMBERS = 6
SAMPLE_ROWS = 2000
ROUNDS = 4


def ranks_of(column: Column) -> NDArray[np.float64]:
    """For each bin, the share of the key's numbers that lie below its middle."""
    shares = np.array(column.shares[column.first_bin :]) + 1e-4
    ranks: NDArray[np.float64] = (shares.cumsum() - shares / 2) / shares.sum()
    return ranks


def scores_of(column: Column) -> NDArray[np.float64]:
    """For each cell, the normal score of its numbers, which no scale or outlier moves, or 0."""
    return np.concatenate([np.zeros(column.first_bin), ndtri(ranks_of(column))])


@dataclass(frozen=True)
class Clusters:
    """Several k-means clusterings of the numbers' normal scores, from coarse to fine."""

    columns: NDArray[np.int32]
    starts: NDArray[np.int32]
    costs: NDArray[np.float32]
    """[cells of those columns, clusters]: what a cell adds to the squared distance."""
    ends: NDArray[np.int32]
    """Where each clustering's clusters end."""

    @classmethod
    def learn(cls, columns: list[Column], cells: Cells, rng: np.random.Generator) -> Self:
        used = [place for place, column in enumerate(columns) if column.bins > 1]
        rows = rng.choice(cells.shape[1], min(cells.shape[1], SAMPLE_ROWS), replace=False)
        sizes = [size for size in SIZES if size * FEWEST_MEMBERS <= len(rows)]
        sizes *= min(max(REPEATED_ROWS // cells.shape[1], 1), MOST_REPEATS)
        if len(used) < FEWEST_NUMBERS or not sizes:
            return cls.none()
        scores = [scores_of(columns[place]).astype(np.float32) for place in used]
        points = np.column_stack([s[cells[p, rows]] for s, p in zip(scores, used, strict=True)])
        centres = np.vstack([_centres(points, size, rng) for size in sizes])
        costs = [(s[:, None] - centre) ** 2 for s, centre in zip(scores, centres.T, strict=True)]
        starts = np.cumsum([0, *map(len, scores[:-1])], dtype=np.int32)
        ends = np.cumsum(sizes, dtype=np.int32)
        return cls(np.array(used, np.int32), starts, np.vstack(costs), ends)

    @classmethod
    def none(cls) -> Self:
        empty = np.empty(0, np.int32)
        return cls(empty, empty, np.empty((0, 0), np.float32), empty)

    def only(self, clusterings: list[int]) -> Self:
        if not clusterings:
            return self.none()
        sizes = np.array(self.sizes)
        kept = np.isin(np.repeat(np.arange(len(sizes)), sizes), clusterings)
        ends = sizes[clusterings].cumsum(dtype=np.int32)
        return replace(self, costs=self.costs.compress(kept, axis=1), ends=ends)

    def over(self, columns: NDArray[np.int32]) -> Self:
        """The same, for cells in which its columns have these numbers."""
        return replace(self, columns=columns)

    @property
    def sizes(self) -> list[int]:
        sizes: list[int] = np.diff(self.ends, prepend=0).tolist()
        return sizes

    def cells(self, cells: Cells) -> Cells:
        """A column for each clustering, from the vocabulary's columns."""
        found = np.empty((len(self.ends), cells.shape[1]), np.uint16)
        if len(found):
            nearest(cells, self.columns, self.starts, self.costs, self.ends, found)
        return found


def _centres(points: NDArray[Any], size: int, rng: np.random.Generator) -> NDArray[Any]:
    centres = points[rng.choice(len(points), size, replace=False)]
    for _ in range(ROUNDS):
        cluster = (points @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
        members = np.eye(size, dtype=np.float32)[cluster]
        centres = (members.T @ points + centres) / (members.sum(axis=0) + 1)[:, None]
    return centres
