"""How many more records each experiment may open, by `max_open` and by Redis's measured memory."""

from contextlib import suppress
from typing import Any

import numpy as np

from upperhand.ledger.counters.journal import Rows, Tally
from upperhand.ledger.rules.events import (
    GIVEN,
    IMPRESSION,
    PUBLISHED,
    RATING,
    REQUEST,
    REWARD,
    Indices,
)
from upperhand.runtime.errors import Unreachable
from upperhand.store.ledger import LedgerStore
from upperhand.store.writer import Admission

# What a new record would draw on. Of the events under one id, the highest need counts.
_NOTHING, _STRAYS, _DECISIONS, _ALWAYS = range(4)
_NEEDS = np.zeros((RATING + 1, 2), np.int64)  # by type, and by whether the event names an arm
_NEEDS[[REQUEST, GIVEN]] = _NOTHING, _DECISIONS
_NEEDS[IMPRESSION], _NEEDS[REWARD] = (_STRAYS, _DECISIONS), _STRAYS
# A published selection was acknowledged, and a rating with no decision closes at once.
_NEEDS[[PUBLISHED, RATING]] = _ALWAYS

MEMORY_SHARE = 0.7
"""Of the memory that other data leaves free. The rest is for feedback, the outbox and closing."""
# Past this share, not even an experiment's reserve is admitted.
_LAST_MEMORY_SHARE = 0.9
_STRAY_SHARE = 0.25
_RESERVED_SHARE = 0.25
_RECORD_OVERHEAD = 100


def needs_of(events: Any) -> Indices:
    needs: Indices = _NEEDS[events["type"], np.sign(events["arm"])]
    return needs


class Capacity:
    """Decisions and strays have a pool each, of which every experiment has a reserved part."""

    def __init__(self, max_open: int, heeds_maxmemory: bool = True) -> None:
        self.max_open, self._heeds_maxmemory = max_open, heeds_maxmemory
        self._held_bytes = self._available = 0
        """What the ledger takes, and what `maxmemory` leaves for it. That is 0 if it is unknown."""

    async def measure(self, ledger: LedgerStore) -> None:
        """If other data fills Redis, refusing frees nothing, so writers wait as in an outage."""
        if memory := await ledger.store.memory_if_told():
            (used, limit), size = memory, 0
            with suppress(Unreachable), ledger.store.reaching():
                size = min(await ledger.size(), used) if limit else 0
            self._held_bytes, self._available = size, max(limit - (used - size), 0)

    @property
    def is_short_of_memory(self) -> bool:
        return self._held_bytes > MEMORY_SHARE * self._available > 0

    def note_growth(self, records: int, chunk_bytes: int) -> None:
        """An estimate that stands until the next measurement."""
        self._held_bytes += records * _RECORD_OVERHEAD + chunk_bytes

    def admit(
        self, experiments: Indices, needs: Indices, batch_bytes: int, tallies: Rows
    ) -> Admission:
        """For the records of one batch. `tallies` has a row for each experiment's number."""
        open_, waiting = tallies[:, Tally.OPEN], tallies[:, Tally.WAITING]
        strays = waiting.sum()
        held, count = open_.sum() + strays, len(needs)
        decisions = total = float(self.max_open)
        is_full = self._held_bytes > _LAST_MEMORY_SHARE * self._available > 0
        # Input must flow even when the ledger has filled Redis, since only that lets it close.
        when_full = self._available > 0 or not self._heeds_maxmemory
        if self._available:
            # The batch is in memory about three times over while it is appended.
            spare = MEMORY_SHARE * self._available - self._held_bytes - 3 * batch_bytes
            fitting = held + spare / (_RECORD_OVERHEAD + batch_bytes / max(count, 1))
            decisions, total = min(total, fitting - strays), min(total, fitting)
        if held + count <= decisions / 8 and needs.all() and not is_full:
            return Admission(when_full=when_full)

        numbers, own = np.unique(experiments, return_inverse=True)
        rooms = np.zeros((len(numbers), _ALWAYS + 1), np.int64)
        rooms[:, _ALWAYS] = count
        if not is_full:
            rooms[:, _DECISIONS] = _rooms(open_[1:], decisions)[numbers - 1]
            rooms[:, _STRAYS] = _rooms(waiting[1:], total * _STRAY_SHARE)[numbers - 1]
        pools = own * rooms.shape[1] + needs + 1
        return Admission(pools.tolist(), rooms.ravel().tolist(), when_full)


def _rooms(held: Rows, pool: float) -> Rows:
    """Each experiment may take its own reserve, and whatever is free beyond the others' ones."""
    unused = np.maximum(np.floor(pool * _RESERVED_SHARE / len(held)) - held, 0)
    rooms: Rows = unused + max(np.floor(pool) - held.sum() - unused.sum(), 0)
    return rooms
