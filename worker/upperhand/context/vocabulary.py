"""Turns contexts with no schema into columns of cells, by what a sample of them holds."""

from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from upperhand.context.coding import ENTRY, FIRST_VALUE, OTHER, Cells, assign, hashed
from upperhand.context.tokens import Packed

SAMPLE_ROWS = 30_000
BINS = 32
MOST_SLOTS = 32
SLOTS_FOR_A_MEMBER = 6


class Column(msgspec.Struct, frozen=True):
    """The cells of a key: missing, any other text, each of `values`, and then its numbers' bins.

    A list's members are dealt out over several columns, its slots, so few rows have two in one.
    """

    key: str
    values: list[str | bool | int | float]
    edges: list[float]
    shares: list[float]
    """Of the sample, in each cell."""
    is_slot: bool = False

    @property
    def size(self) -> int:
        return len(self.shares)

    @property
    def first_bin(self) -> int:
        return FIRST_VALUE + len(self.values)

    @property
    def bins(self) -> int:
        return self.size - self.first_bin


class Limits(msgspec.Struct, frozen=True):
    """How much of a sample a vocabulary keeps. The most common keys and values come first."""

    columns: int = 384
    values: int = 1000
    """Of a key."""
    bins: int = BINS
    fewest_owners: int = 3
    """A rarer value teaches nothing, and could identify a person."""


class Vocabulary(msgspec.Struct, frozen=True, dict=True):
    """The keys and values that a model tells apart."""

    columns: list[Column]

    @classmethod
    def learn(cls, sample: Packed, owners: NDArray[np.uint64], limits: Limits) -> Self:
        """`owners` tells whose each row is. Rows of 0 each have an owner of their own."""
        tokens = sample.tokens()
        owners = np.where(owners, owners, np.arange(1, sample.rows + 1, dtype=np.uint64))
        everyone, owner = np.unique(owners, return_inverse=True)
        fewest = min(limits.fewest_owners, len(everyone))
        keys, counts = np.unique(tokens["key"], return_counts=True)
        columns: list[Column] = []
        for place in np.argsort(-counts, kind="stable")[: 2 * limits.columns]:
            own = tokens.take(np.flatnonzero(tokens["key"] == keys[place]))
            if np.count_nonzero(np.bincount(owner[own["row"]])) >= fewest:
                columns += _columns_of(sample, own, owner[own["row"]], fewest, limits)
        return cls(columns)._measured(tokens, sample.rows, limits.columns)

    def _measured(self, tokens: NDArray[Any], rows: int, most: int) -> Self:
        """With the shares filled in, and without the columns that tell no rows apart."""
        measured = []
        for column, cells in zip(self.columns, self._cells(tokens, rows), strict=True):
            counts = np.bincount(cells, minlength=column.size)
            if column.is_slot or counts.max() < rows:
                measured.append(msgspec.structs.replace(column, shares=(counts / rows).tolist()))
        # One long list must not crowd out the other keys.
        return type(self)(sorted(measured, key=lambda column: column.is_slot)[:most])

    def cells(self, contexts: Packed) -> Cells:
        return self._cells(contexts.tokens(), contexts.rows)

    def _cells(self, tokens: NDArray[Any], rows: int) -> Cells:
        cells = np.zeros((len(self.columns), rows), np.uint16)
        assign(tokens, *self._index, cells)
        return cells

    @cached_property
    def _index(self) -> tuple[NDArray[Any], NDArray[np.float64]]:
        tokens = Packed.of([{c.key: [0, *c.values]} for c in self.columns]).tokens()
        entries, start, edges = np.zeros(len(tokens), ENTRY), 0, list[float]()
        entries["hash"], entries["column"] = tokens["pair"], tokens["row"]
        for place, column in enumerate(self.columns):
            cell, low = column.first_bin if column.bins else OTHER, len(edges)
            edges += column.edges
            key = 0 if column.is_slot else tokens["key"][start]
            entries[start] = key, place, cell, low, len(edges)
            values = slice(start + 1, start := start + 1 + len(column.values))
            entries["cell"][values] = np.arange(FIRST_VALUE, column.first_bin)
        index = np.zeros(4 << len(entries).bit_length(), ENTRY)
        hashed(entries[entries["hash"] != 0], index)
        return index, np.array(edges, np.float64)


def _columns_of(
    sample: Packed, tokens: NDArray[Any], owners: NDArray[Any], fewest: int, limits: Limits
) -> list[Column]:
    """The columns of one key, with shares of 0."""
    key, is_list = sample.value_at(tokens["key_at"][0]), tokens["in_list"].any()
    is_number = ~np.isnan(tokens["number"]) & (not is_list)
    texts = np.flatnonzero(~is_number)
    first, counts = _owner_counts(tokens["pair"][texts], owners[texts])
    common = np.argsort(-counts, kind="stable")[: min((counts >= fewest).sum(), limits.values)]
    values = [sample.value_at(place) for place in tokens["value_at"][texts[first[common]]]]
    if is_list and values:
        length = len(tokens) / np.count_nonzero(np.bincount(tokens["row"]))
        slots = min(len(values), round(SLOTS_FOR_A_MEMBER * length), MOST_SLOTS)
        dealt = [values[slot::slots] for slot in range(slots)]
        return [Column(key, some, [], [0.0] * (FIRST_VALUE + len(some)), True) for some in dealt]
    edges = _edges(tokens["number"][is_number], owners[is_number], fewest, limits)
    bins = len(edges) + 1 if is_number.any() else 0
    return [Column(key, values, edges, [0.0] * (FIRST_VALUE + len(values) + bins))]


def _owner_counts(values: NDArray[Any], owners: NDArray[Any]) -> tuple[Any, Any]:
    """For each distinct value in ascending order, a place of it and how many owners it has."""
    distinct, codes = np.unique(values, return_inverse=True)
    places, pairs = np.zeros(len(distinct), np.intp), np.sort(codes << 32 | owners)
    places[codes] = np.arange(len(codes))
    return places, np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] >> 32, minlength=len(distinct))


def _edges(numbers: NDArray[Any], owners: NDArray[Any], fewest: int, limits: Limits) -> list[float]:
    """Bins of equal shares. Where most numbers recur, as codes do, each of those has its own."""
    places, counts = _owner_counts(numbers, owners)
    if len(counts) < 2:
        return []
    bins = min(limits.bins, max(counts.sum() // fewest, 1))
    ends = np.diff(counts.cumsum() * bins // (counts.sum() + 1)) > 0
    recurs = counts >= fewest
    if recurs.sum() <= limits.values and counts[recurs].sum() > 0.9 * counts.sum():
        ends |= recurs[:-1] | recurs[1:]
    # An edge lies between two numbers, so that a model holds nobody's own.
    halves = numbers[places] / 2
    edges: list[float] = (halves[:-1] + halves[1:])[ends].tolist()
    return edges
