"""A trained context model: what it answers, and how it is stored."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from upperhand.context.clusters import Clusters
from upperhand.context.coding import Cells, score
from upperhand.context.packing import Contexts
from upperhand.context.tokens import Packed
from upperhand.context.vocabulary import Vocabulary

Ints = NDArray[np.int32]
Rates = NDArray[np.float32]

BOLDNESS = 0.6  # standard deviations of the logit, by which an optimistic rate is raised
LEAST_AFFINITY, MOST_AFFINITY = 1e-3, 1e3


class Labels(msgspec.Struct, frozen=True):
    """What a model's arrays stand for."""

    context: Vocabulary
    features: Vocabulary
    arm_names: list[str]
    low: float
    high: float


class _Stored(msgspec.Struct):
    """A model as MessagePack. An array is its type, its shape and its bytes."""

    labels: Labels
    clusters: dict[str, tuple[str, list[int], bytes]]
    arrays: dict[str, tuple[str, list[int], bytes]]


@dataclass(frozen=True, eq=False)
class ContextModel:
    """An arm's logit is its intercept, plus an effect for each cell that the context falls in.

    Each cell has an effect on each arm, and on each value of the arms' features. The arms' arrays
    end with an entry for an arm that the model has not seen.
    """

    labels: Labels
    clusters: Clusters
    columns: Ints
    """Those that have effects, among the vocabulary's columns followed by the clusterings."""
    starts: Ints
    """The line of `table` at which each of their cells begin."""
    table: Rates
    """A line has the effects on each feature's values and on the arms, and then their variances."""
    intercepts: Rates
    places: Ints
    """Each arm's cell in each of the features' columns, and then its place among the arms."""
    means: Rates
    """Each arm's rate, averaged over the traffic."""
    scales: Rates
    """What turns each arm's rate into its affinity."""

    def cells(self, contexts: Packed) -> Cells:
        cells = self.labels.context.cells(contexts)
        if len(self.clusters.ends):
            return np.concatenate([cells, self.clusters.cells(cells)])
        return cells

    def reclustered(self, cells: Cells) -> Cells:
        """Puts the clusters right, in place, after the vocabulary's cells were changed."""
        cells[len(self.labels.context.columns) :] = self.clusters.cells(cells)
        return cells

    def arm_rows(self, names: Sequence[str], features: Contexts | None = None) -> Ints:
        """A row for each arm, which is what the other methods know it by.

        An arm whose features are None has those that it was trained with.
        """
        vocabulary, unseen = self.labels.features, len(self.intercepts) - 1
        number = np.array([self._numbers.get(name, unseen) for name in names], np.int32)
        rows = np.column_stack([number, self.places[number]])
        if features and vocabulary.columns:
            given = [place for place, own in enumerate(features) if own is not None]
            rows[given, 1:-1] = vocabulary.cells(Packed.of([features[at] for at in given])).T
        starts = np.cumsum([0, 0, *(column.size for column in vocabulary.columns)])
        return np.ascontiguousarray(rows + starts, np.int32)

    def rates(self, cells: Cells, rows: Ints, arms: Ints, boldness: float = 0.0) -> Rates:
        """These rows of `cells` by these arms: the expected reward, from 0 to 1."""
        rows, arms = np.ascontiguousarray(rows, np.int32), np.ascontiguousarray(arms)
        arrays = self.columns, self.starts, self.table, self.intercepts
        return score(cells, rows, *arrays, arms, boldness)

    def affinity(self, cells: Cells, rows: Ints, arms: Ints, optimistic: bool = False) -> Rates:
        """The expected reward as a multiple of the mean that the policy holds for the arm."""
        rates = self.rates(cells, rows, arms, BOLDNESS * optimistic)
        rates *= self.scales[arms[:, 0]]
        return rates.clip(LEAST_AFFINITY, MOST_AFFINITY, out=rates)

    def lifts(self, cells: Cells, rows: Ints, arms: Ints) -> Rates:
        """The expected reward as a multiple of the arm's mean over the traffic."""
        return self.rates(cells, rows, arms) / self.means[arms[:, 0]]

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode(_Stored(self.labels, _packed(self.clusters), _packed(self)))

    @classmethod
    def from_bytes(cls, data: bytes | memoryview) -> Self:
        """Raises `ValueError` or `TypeError` if the bytes are damaged."""
        stored = msgspec.msgpack.decode(data, type=_Stored)
        return cls(stored.labels, Clusters(**_arrays(stored.clusters)), **_arrays(stored.arrays))

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.labels.arm_names)}


def _packed(owner: Any) -> dict[str, tuple[str, list[int], bytes]]:
    values = {field.name: getattr(owner, field.name) for field in fields(owner)}
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    return {name: (a.dtype.str, list(a.shape), a.tobytes()) for name, a in arrays.items()}


def _arrays(packed: dict[str, tuple[str, list[int], bytes]]) -> dict[str, Any]:
    # Copies can be written to, like a new model's arrays, and so need no other compiled code.
    return {
        name: np.frombuffer(data, dtype).reshape(shape).copy()
        for name, (dtype, shape, data) in packed.items()
    }
