"""A process's copy of a ledger's arms and counters. Each call to the ledger keeps it current."""

import asyncio
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Self

import msgspec
import numpy as np

from upperhand.ledger.facets import MAIN
from upperhand.ledger.journal import (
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
from upperhand.ledger.roster import Roster, scale_row
from upperhand.store import lifecycle
from upperhand.store.catalog import Catalog, Scale
from upperhand.store.connection import Store
from upperhand.store.ledger import LedgerChanged, LedgerStore, Reply
from upperhand.store.lifecycle import Periods

# Counters that are older than this, in seconds, are read again before a choice.
_FRESH_FOR = 0.04
_decode_changes = msgspec.msgpack.Decoder(Changes).decode


class Mirror:
    """The counters are the snapshots plus the journal's later entries, which it adds up itself."""

    def __init__(self, ledger: LedgerStore, excluded: Periods) -> None:
        self.ledger, self.store, self.catalog = ledger, ledger.store, Catalog(ledger)
        self.excluded = excluded
        """Decisions that opened in these periods count for nothing in this ledger."""
        self.rosters: dict[str, Roster] = {}
        self.numbered: dict[int, Roster] = {}
        self.tallies: Rows = np.zeros((1, len(Tally)))
        self.scales: Rows = np.zeros((1, 2))
        """These two have a row for each experiment's number."""
        self.closed_before = 0
        """Nothing that is due from this time on has closed."""
        self.compacted_at = self.bytes_since_compaction = 0
        self._fresh_at = 0.0
        self._revisions: dict[str, int] = {}
        self._updating = asyncio.Lock()
        ledger.on_reply = self._follow

    @classmethod
    async def load(cls, store: Store, name: str | None = None) -> Self:
        """Of the named ledger, or the one in use. Raises `LedgerChanged` if there is none."""
        name = await lifecycle.name_in_use(store) if name is None else name
        mirror = cls(*await lifecycle.open_named(store, name))
        await mirror._read_snapshots()
        await mirror.refresh()
        return mirror

    @classmethod
    async def load_if_any(cls, store: Store, attempts: int = 3) -> Self | None:
        """None before the first run, after a wipe, and before a migration."""
        for _ in range(attempts):  # a selector that recovers starts a new epoch
            with suppress(LedgerChanged):
                return await cls.load(store)
        return None

    async def refresh(self) -> None:
        await self.ledger.read()

    async def freshen(self, seen_by: str) -> None:
        if time.monotonic() - self._fresh_at > _FRESH_FOR:
            await self.store.patiently(self.refresh, seen_by)

    async def register(self, scales: Mapping[str, Scale]) -> None:
        """Numbers the experiments that are new."""
        if new := {name: scale for name, scale in scales.items() if name not in self.rosters}:
            await self.catalog.register_experiments(new)
            await self.refresh()

    async def register_arms(self, arms: Mapping[Roster, Sequence[str]]) -> None:
        """Numbers the arms that are new, as far as the limit allows."""
        news = {r: [arm for arm in names if arm not in r.numbers] for r, names in arms.items()}
        for roster, names in news.items():
            await self.catalog.register_arms(roster.number, names)
        if any(news.values()):
            await self.refresh()

    async def compact(self, now: int) -> None:
        """Stores a snapshot of each experiment that has changed, so that the journal can be cut."""
        through, tallies, snapshots = self.ledger.seen.journal, Table.of(TALLIES, self.tallies), {}
        for roster in [r for r in self.rosters.values() if r.changed_at > self.compacted_at]:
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
                    self._apply(_decode_changes(entry), seen.journal)
            self.closed_before = max(self.closed_before, reply.closed_before)
        self._fresh_at = max(self._fresh_at, reply.asked_at)

    def _apply(self, changes: Changes, position: int, code: int = MAIN) -> None:
        if changes.tallies:
            rows = changes.tallies.read(TALLY_CHANGE)
            self.tallies[rows[:, 0].astype(np.intp)] += rows[:, 1:]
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
            roster = self.numbered[int(numbers[start])]
            if position > roster.snapshot_at:
                roster.changed_at = position
                yield roster, slice(start, end)

    async def _read_snapshots(self) -> None:
        through, tallies, snapshots = await self.ledger.snapshots()
        await self._read_catalog()
        if not self.numbered.keys() >= snapshots.keys():
            raise LedgerChanged
        for number, data in snapshots.items():
            self.numbered[number].restore(msgspec.msgpack.decode(data, type=Snapshot))
        if tallies:
            rows = msgspec.msgpack.decode(tallies, type=Table).read(TALLIES)[: len(self.tallies)]
            self.tallies[: len(rows)], self.tallies[len(rows) :] = rows, 0
        self.ledger.seen.journal = self.compacted_at = through

    async def _read_catalog(self) -> None:
        revisions = await self.catalog.revisions()
        revised = {part for part, _ in revisions.items() - self._revisions.items()}
        if "experiments" in revised:
            self._add_experiments(await self.catalog.experiments(len(self.numbered)))
        grown = [int(part.removeprefix("arms:")) for part in revised if part.startswith("arms:")]
        if not self.numbered.keys() >= set(grown):
            raise LedgerChanged
        if known := {number: len(self.numbered[number].arms) for number in grown}:
            for number, names in zip(known, await self.catalog.arms(known), strict=True):
                self.numbered[number].add_arms(names)
        if "arm_states" in revised:
            for number, arm, state in await self.catalog.arm_states():
                if (roster := self.numbered.get(number)) and arm <= len(roster.arms):
                    roster.states[arm] = state
                    roster.edition += 1
        self._revisions = revisions

    def _add_experiments(self, experiments: Sequence[tuple[str, Scale]]) -> None:
        for name, scale in experiments:
            roster = Roster(name, len(self.numbered) + 1, scale)
            self.rosters[name] = self.numbered[roster.number] = roster
        self.scales = np.vstack([self.scales, *(scale_row(scale) for _, scale in experiments)])
        self.tallies = np.pad(self.tallies, ((0, len(experiments)), (0, 0)))
        for number, roster in self.numbered.items():
            roster.tallies = self.tallies[number]
