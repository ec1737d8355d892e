"""An experiment's counters beside its main ones: of each metric, of each position, and by user.

A facet has the main counters' columns, and is known by a code that any process can work out.
"""

from zlib import crc32

import numpy as np

from upperhand.ledger.counters.journal import COUNTERS, FacetSnapshot, Rows, Table
from upperhand.policies import Evidence

MAIN = 0
"""The code of the reward itself. The codes from 1 to `limits.SLATE` are a slate's positions."""
BY_USER = 1 << 31
"""Added to the code of the reward or of a metric, where a pull is a user and not a decision."""

_FIRST_METRIC = 1 << 10
_SPARSE = ["arm", *COUNTERS]


def metric_code(name: str) -> int:
    return _FIRST_METRIC + crc32(name.encode()) % (BY_USER - _FIRST_METRIC)


class Facet:
    """Counters and evidence by arm, as a `Roster` has for the reward."""

    def __init__(self, code: int, arms: int) -> None:
        self.evidence, self._has_evidence = Evidence(), code >= _FIRST_METRIC
        self._counters = np.zeros((2, 0, len(COUNTERS)))
        self.make_room(arms)

    def make_room(self, arms: int) -> None:
        if arms > self._counters.shape[1]:
            self._counters = np.pad(self._counters, ((0, 0), (0, arms + arms // 2), (0, 0)))
        self.totals: Rows = self._counters[0, :arms]
        self.closed: Rows = self._counters[1, :arms]

    def snapshot(self) -> FacetSnapshot:
        evidence = self.evidence.to_bytes() if self._has_evidence else b""
        return FacetSnapshot(_sparse(self.totals), _sparse(self.closed), evidence)

    def restore(self, snapshot: FacetSnapshot) -> None:
        self.totals[:] = dense(snapshot.totals, len(self.totals))
        self.closed[:] = dense(snapshot.closed, len(self.closed))
        self.restore_evidence(snapshot)

    def restore_evidence(self, snapshot: FacetSnapshot) -> None:
        self.evidence = Evidence.from_bytes(snapshot.evidence) if snapshot.evidence else Evidence()


def dense(table: Table, arms: int) -> Rows:
    """A snapshot's counters, with a row for each arm."""
    rows, counters = table.read(_SPARSE), np.zeros((arms, len(COUNTERS)))
    counters[rows[:, 0].astype(np.intp)] = rows[:, 1:]
    return counters


def _sparse(counters: Rows) -> Table:
    arms = np.flatnonzero(counters.any(axis=1))
    return Table.of(_SPARSE, np.column_stack([arms, counters[arms]]))
