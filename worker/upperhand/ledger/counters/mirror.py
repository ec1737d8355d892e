"""A process's copy of a ledger's arms and counters. Each call to the ledger keeps it current."""

import asyncio
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import msgspec
import numpy as np

from upperhand.ledger.counters.facets import MAIN
from upperhand.ledger.counters.journal import (
    ARM_CHANGE,
    OBSERVATION,
    TALLIES,
    TALLY_CHANGE,
    Changes,
    Rows,
    Snapshot,
    Table,
    Tally,
)
from upperhand.ledger.counters.roster import Roster, scale_row
from upperhand.runtime.recent import RecentChanges
from upperhand.store import lifecycle
from upperhand.store.catalog import Catalog, Entry, Scale
from upperhand.store.connection import Store
from upperhand.store.ledger import LedgerChanged, LedgerStore, Reply
from upperhand.store.lifecycle import Periods

# Counters that are older than this, in seconds, are read again before a choice.
_FRESH_FOR = 0.04
_NEVER = 1 << 62


class JournalEntry(Changes):
    """Also the arms, by experiment, whose places were freed. Their counters start again."""

    freed: dict[int, list[int]] = {}  # noqa: RUF012

    def encoded(self) -> bytes:
        """Unlike `encode`, it makes an entry even of no change."""
        return msgspec.msgpack.encode(self)


_decode_entry = msgspec.msgpack.Decoder(JournalEntry).decode


class Mirror:
    """The counters are the snapshots plus the journal's later entries, which it adds up itself."""

    def __init__(self, ledger: LedgerStore, excluded: Periods, only: str | None = None) -> None:
        self._only = only
        self.ledger, self.store, self.catalog = ledger, ledger.store, Catalog(ledger)
        self.excluded = excluded
        """Decisions that opened in these periods count for nothing in this ledger."""
        self.rosters: dict[str, Roster] = {}
        self.numbered: dict[int, Roster] = {}
        """Also those of archived experiments, until nothing refers to their numbers."""
        self.archived: dict[int, int] = {}
        """When each of those lost its name."""
        self.departures = RecentChanges[str]()
        """The names of the rosters that have left `rosters` or `numbered`."""
        self.tallies: Rows = np.zeros((1, len(Tally)))
        self.scales: Rows = np.zeros((1, 2))
        """These two have a row for each experiment's number."""
        self.changes = 0
        self._since, self._touched = np.full(1, _NEVER), np.zeros(1, np.int64)
        self.closed_before = 0
        """Nothing that is due from this time on has closed."""
        self.compacted_at = self.bytes_since_compaction = 0
        self._fresh_at = 0.0
        self._revision = 0
        self._updating = asyncio.Lock()
        ledger.on_reply = self._follow

    @classmethod
    async def load(cls, store: Store, name: str | None = None, only: str | None = None) -> Self:
        """Of the named ledger, or the one in use. Raises `LedgerChanged` if there is none.

        A mirror of `only` one experiment is quicker to load, and is for reading.
        """
        name = await lifecycle.name_in_use(store) if name is None else name
        mirror = cls(*await lifecycle.open_named(store, name), only)
        await mirror._read_snapshots()
        await mirror.refresh()
        return mirror

    @classmethod
    async def load_if_any(
        cls, store: Store, attempts: int = 3, only: str | None = None
    ) -> Self | None:
        """None before the first run, after a wipe, and before a migration."""
        for _ in range(attempts):  # a selector that recovers starts a new epoch
            with suppress(LedgerChanged):
                return await cls.load(store, only=only)
        return None

    async def refresh(self) -> None:
        await self.ledger.read()

    async def freshen(self, seen_by: str) -> None:
        if time.monotonic() - self._fresh_at > _FRESH_FOR:
            await self.store.patiently(self.refresh, seen_by)

    def changed_since(self, changes: int) -> list[int]:
        """The numbers whose counters, tallies or arms have changed since `changes` was this."""
        numbers: list[int] = np.flatnonzero(self._touched > changes).tolist()
        return numbers

    def touch(self, numbers: Any) -> None:
        """Makes the chores look at these experiments again."""
        self.changes += 1
        self._touched[numbers] = self.changes

    async def register(self, scales: Mapping[str, Scale]) -> None:
        """Numbers the experiments that are new."""
        if new := {name: scale for name, scale in scales.items() if name not in self.rosters}:
            await self.catalog.register_experiments(new)
            await self.refresh()

    async def register_arms(self, arms: Mapping[Roster, Sequence[str]]) -> None:
        """Numbers the arms that are new, as far as the limit allows."""
        news = {roster: list(filter(roster.lacks, names)) for roster, names in arms.items()}
        for roster, names in news.items():
            await self.catalog.register_arms(roster, names, len(roster.leaving))
        if any(news.values()):
            await self.refresh()

    async def compact(self, now: int) -> None:
        """Stores a snapshot of each experiment that has changed, so that the journal can be cut."""
        through, tallies, snapshots = self.ledger.seen.journal, Table.of(TALLIES, self.tallies), {}
        for roster in [r for r in self.numbered.values() if r.changed_at > self.compacted_at]:
            async with self._updating:
                snapshot = roster.snapshot(self.ledger.seen.journal, now)
            snapshots[roster.number] = msgspec.msgpack.encode(snapshot)
            await asyncio.sleep(0)  # requests go first
        await self.ledger.compact(through, msgspec.msgpack.encode(tallies), snapshots)
        self.compacted_at, self.bytes_since_compaction = through, 0

    async def _follow(self, reply: Reply) -> None:
        seen = self.ledger.seen
        async with self._updating:
            while reply.journal - len(reply.entries) > seen.journal:
                behind = seen.journal
                await self._read_snapshots()
                if seen.journal <= behind:  # the journal lacks entries that no snapshot covers
                    raise LedgerChanged
                reply = await self.ledger.peek()
            if reply.revision > seen.revision:
                await self._read_catalog()
                seen.revision = reply.revision
            if reply.journal > seen.journal:
                for entry in reply.entries[seen.journal - reply.journal :]:
                    seen.journal += 1
                    self.bytes_since_compaction += len(entry)
                    changes = _decode_entry(entry)
                    self._apply(changes, seen.journal)
                    for number, arms in changes.freed.items():
                        if roster := self._behind(number, seen.journal):
                            roster.clear(arms)
            self.closed_before = max(self.closed_before, reply.closed_before)
        self._fresh_at = max(self._fresh_at, reply.asked_at)

    def _apply(self, changes: Changes, position: int, code: int = MAIN) -> None:
        if changes.tallies:
            rows = changes.tallies.read(TALLY_CHANGE)
            numbers = rows[:, 0].astype(np.intp)
            is_own = self._since[numbers] < position  # and not of the number's last holder
            self.tallies[numbers] += rows[:, 1:] * is_own[:, None]
            self.touch(numbers)
        for table, counters in (changes.totals, "totals"), (changes.closed, "closed"):
            if table:
                rows = table.read(ARM_CHANGE)
                arms, amounts = rows[:, 1].astype(np.intp), rows[:, 2:]
                for roster, own in self._by_experiment(rows, position):
                    getattr(roster.facet(code), counters)[arms[own]] += amounts[own]
        if changes.observations:
            rows = changes.observations.read(OBSERVATION)
            observations = np.ascontiguousarray(rows[:, 1:])
            for roster, own in self._by_experiment(rows, position):
                roster.facet(code).evidence.add(observations[own])
        for facet, own_changes in changes.facets.items():
            self._apply(own_changes, position, facet)

    def _by_experiment(self, rows: Rows, position: int) -> Iterator[tuple[Roster, slice]]:
        """The rosters whose snapshots do not include this entry already, with their rows."""
        numbers, bounds = rows[:, 0], [0, len(rows)]
        if numbers[0] != numbers[-1]:
            bounds[1:1] = (np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist()
        for start, end in zip(bounds, bounds[1:], strict=False):  # noqa: RUF007
            if roster := self._behind(int(numbers[start]), position):
                yield roster, slice(start, end)

    def _behind(self, number: int, position: int) -> Roster | None:
        """The roster, if the journal's entry at this position is news to it."""
        roster = self.numbered.get(number)
        if not roster or position <= roster.snapshot_at:
            return None
        roster.changed_at = position
        self.touch(number)
        return roster

    async def _read_snapshots(self) -> None:
        through, tallies, snapshots = await self.ledger.snapshots()
        await self._read_catalog()
        if max(snapshots, default=0) >= len(self.tallies):
            raise LedgerChanged
        for number in snapshots.keys() & self.numbered.keys():
            roster, data = self.numbered[number], snapshots.pop(number)
            snapshot = data and msgspec.msgpack.decode(data, type=Snapshot)
            if snapshot and snapshot.position > roster.since:
                roster.restore(snapshot)
        if tallies:
            rows = msgspec.msgpack.decode(tallies, type=Table).read(TALLIES)[: len(self.tallies)]
            self.tallies[: len(rows)], self.tallies[len(rows) :] = rows, 0
            self.tallies[self._since >= through] = 0
        self.touch(slice(None))
        self.ledger.seen.journal = self.compacted_at = through

    async def _read_catalog(self) -> None:
        """Reads only the parts that have changed."""
        revised = await self.catalog.revised_since(self._revision)
        entries = await self.catalog.entries(revised.experiments)
        self._make_room(max(revised.experiments, default=0))
        for number, entry in zip(revised.experiments, entries, strict=True):
            self._set_entry(number, entry if entry and self._only in (None, entry.name) else None)
        if max(revised.grown, default=0) >= len(self.tallies):
            raise LedgerChanged
        known = {n: len(self.numbered[n].arms) for n in revised.grown if n in self.numbered}
        for number, names in zip(known, await self.catalog.arms(known), strict=True):
            self.numbered[number].add_arms(names)
        places = [(number, arm) for number, arm in revised.places if number in self.numbered]
        for (number, arm), found in zip(places, await self.catalog.places(places), strict=True):
            if arm <= len(self.numbered[number].arms):
                self.numbered[number].set_place(arm, *found)
        self.touch([*revised.experiments, *known, *(number for number, _ in places)])
        self._revision = revised.revision

    def _set_entry(self, number: int, entry: Entry | None) -> None:
        roster = self.numbered.get(number)
        if roster and not (entry and entry.since == roster.since):
            self._unname(roster)
            del self.numbered[number]
            self.archived.pop(number, None)
            # Whoever still holds the roster must not see the next one's tallies.
            roster.tallies, self.tallies[number], self._since[number] = (
                np.zeros(len(Tally)),
                0,
                _NEVER,
            )
        if entry and number not in self.numbered:
            roster = Roster(entry.name, number, entry.scale, entry.since, snapshot_at=entry.since)
            self.numbered[number], roster.tallies = roster, self.tallies[number]
            self.scales[number], self._since[number] = scale_row(entry.scale), entry.since
            if not entry.archived_at:
                self.rosters[entry.name] = roster
        if entry and entry.archived_at:
            self.archived[number] = entry.archived_at
            self._unname(self.numbered[number])

    def _unname(self, roster: Roster) -> None:
        if self.rosters.get(roster.name) is roster:
            del self.rosters[roster.name]
        self.departures.add(roster.name)

    def _make_room(self, number: int) -> None:
        """In steps that grow, so that a new experiment seldom moves the rows of the others."""
        if (more := number + 1 - len(self.tallies)) > 0:
            more += number // 16
            self.tallies, self.scales = (
                np.pad(rows, ((0, more), (0, 0))) for rows in (self.tallies, self.scales)
            )
            self._since = np.pad(self._since, (0, more), constant_values=_NEVER)
            self._touched = np.pad(self._touched, (0, more))
            for own, roster in self.numbered.items():
                roster.tallies = self.tallies[own]
