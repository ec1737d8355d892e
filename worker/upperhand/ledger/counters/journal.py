"""The counters as Redis stores them: a journal of changes, and a snapshot of each experiment.

Every column is found by its name, so adding a counter needs no new format.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from upperhand.policies import Counter, Observed

Rows = NDArray[np.float64]


class Tally(IntEnum):
    """The counters of a whole experiment."""

    OPEN = 0  # decisions
    WAITING = 1  # pieces of feedback that have no decision yet
    OUTCOMES = 2
    UNMATCHED = 3
    IMPORTS = 4
    UNPROMPTED = 5  # ratings with no decision that are logged, and not yet among the outcomes


def names_of(columns: Sequence[IntEnum]) -> list[str]:
    return [column.name.lower() for column in columns]


COUNTERS, TALLIES = names_of(list(Counter)), names_of(list(Tally))
OBSERVATIONS = names_of(list(Observed))


class Table(msgspec.Struct, array_like=True):
    """Rows of numbers under named columns."""

    columns: list[str]
    cells: bytes

    @classmethod
    def of(cls, columns: list[str], rows: Rows) -> Self:
        return cls(columns, rows.tobytes())

    def read(self, columns: list[str]) -> Rows:
        """A column that the table lacks reads as zeros. The caller must not change the result."""
        rows = np.frombuffer(self.cells).reshape(-1, len(self.columns))
        if columns == self.columns:
            return rows
        found = np.zeros((len(rows), len(columns)))
        for place, name in enumerate(self.columns):
            if name in columns:
                found[:, columns.index(name)] = rows[:, place]
        return found


ARM_CHANGE = ["experiment", "arm", *COUNTERS]
TALLY_CHANGE = ["experiment", *TALLIES]
OBSERVATION = ["experiment", *OBSERVATIONS]


class Changes(msgspec.Struct, omit_defaults=True):
    """One entry of the journal. Rows are sorted by experiment, and a row's `arm` counts from 0."""

    totals: Table | None = None
    closed: Table | None = None
    """The changes in the part of the totals that can no longer change."""
    tallies: Table | None = None
    observations: Table | None = None
    facets: "dict[int, Changes]" = {}
    """The same for the facets, by their codes."""

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self) if any(msgspec.structs.astuple(self)) else b""


class FacetSnapshot(msgspec.Struct):
    """A facet's counters, for the arms that have any, and its evidence if it has some."""

    totals: Table
    closed: Table
    evidence: bytes


class Snapshot(msgspec.Struct):
    """One experiment's counters and evidence, after `position` entries of the journal."""

    position: int
    totals: Table
    closed: Table
    evidence: bytes
    facets: dict[int, FacetSnapshot] = {}


def adjustment(experiment: int, closed: Rows, tallies: dict[Tally, float]) -> Changes:
    """Adds to an experiment's counters from outside its decisions, with a row for each arm."""
    arms = np.flatnonzero(closed.any(axis=1))
    rows = np.column_stack([np.full(len(arms), experiment), arms, closed[arms]])
    table = Table.of(ARM_CHANGE, rows) if len(rows) else None
    row = np.array([experiment, *(tallies.get(tally, 0) for tally in Tally)], np.float64)
    return Changes(table, table, Table.of(TALLY_CHANGE, row) if tallies else None)
