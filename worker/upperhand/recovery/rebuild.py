"""Builds a new ledger from Kafka beside the one in use, compares them, and switches at once.

Selectors keep answering and counting meanwhile. If it fails or is killed, nothing has changed.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import filterfalse

import numpy as np

from upperhand.control.follower import ControlFollower
from upperhand.control.records import Checkpoint, Exclusion, ExperimentRecord
from upperhand.control.state import ControlState
from upperhand.control.writer import write_control
from upperhand.ledger.capacity import MEMORY_SHARE, Capacity
from upperhand.ledger.counters.journal import COUNTERS, TALLIES, Rows, Table, Tally
from upperhand.ledger.counters.mirror import Mirror
from upperhand.ledger.outbox import drain
from upperhand.ledger.partitions import closing_margin, partition_name
from upperhand.ledger.rules.judge import CLOSING_STEP
from upperhand.ledger.session import Session
from upperhand.ledger.step import warm_up
from upperhand.policies import Counter, Evidence
from upperhand.recovery import restoring, spare
from upperhand.recovery.checkpoints import FinalCounts, read_counts, take_counts
from upperhand.recovery.recount import EVERYTHING, recount
from upperhand.recovery.replay import Replay
from upperhand.runtime.clock import Clock
from upperhand.runtime.errors import UpperhandError
from upperhand.store import lifecycle
from upperhand.store.connection import Store
from upperhand.store.ledger import Fence, LedgerChanged
from upperhand.store.lifecycle import Periods
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.publisher import Publisher

Steps = Callable[[str], Callable[[int], None]]
"""Starts a step, given its name; returns what to call with each number of messages read."""

_COMPARED = Counter.SELECTIONS, Counter.PULLS, Counter.OBSERVED, Counter.REWARD_SUM
_MOST_ROUNDS, _QUICK_ROUND = 6, 0.25
# Input that came this long after the service's last sign of life is left to the service.
_LONGEST_BACKLOG = 15 * 60_000
_MEMORY_SHARE_ALONE = 0.95


class WouldLower(UpperhandError):
    """Kafka no longer holds all that the ledger in use has counted."""


@dataclass(frozen=True)
class Rebuilt:
    """The new ledger."""

    mirror: Mirror
    cut_short: list[str]
    """Input topics that may no longer have held all the feedback of the open decisions."""


class Rebuild:
    """One rebuild. Run it under `lifecycle.building`."""

    def __init__(
        self,
        clients: KafkaClients,
        store: Store,
        control: ControlFollower,
        clock: Clock,
        steps: Steps = lambda step: lambda count: None,
    ) -> None:
        self._clients, self._store, self._control, self._clock = clients, store, control, clock
        self._steps, self._topics = steps, clients.config.topics
        self._advance: Callable[[int], None] = lambda count: None
        self._old: Session | None = None
        """The ledger in use, unless there is none or it has gone back."""

    async def run(self, excluded: Periods) -> Rebuilt:
        """Afterwards the ledger and the log leave out exactly these periods."""
        await asyncio.to_thread(warm_up)
        await self._control.catch_up()
        replaced = await lifecycle.name_in_use(self._store)
        with suppress(LedgerChanged):
            mirror = await Mirror.load(self._store, replaced)
            if mirror.closed_before >= self._control.state.checkpoint.time:
                self._old = self._watch(mirror)
        await self._after_batch(0)
        async with self._clients.publisher() as publisher:
            if self._old and self._old.mirror.excluded != excluded:
                # An exclusion lowers counts, so only a build without it can show a loss.
                await self._build(self._old.mirror.excluded, publisher)
                await lifecycle.discard_spares(self._store)
            session, cut_short = await self._build(excluded, publisher)
            await self._record_exclusions(excluded)
            await spare.put_in_use(session, replaced)
            if self._old:
                # A selector that died a moment ago may have left its last answers there.
                old = self._watch(await Mirror.load(self._store, replaced))
                await drain(old, 0, publisher.publish, self._topics)
                session.logged_before = None
                await restoring.reopen_recent(self._clients, session)
        await restoring.restore_imports(self._clients, session)
        await session.mirror.ledger.clear_delivered()
        return Rebuilt(session.mirror, [] if self._old else cut_short)

    def _watch(self, mirror: Mirror) -> Session:
        """A session that opens nothing."""
        return Session(mirror, self._control, self._clock, Capacity(0))

    async def _build(self, excluded: Periods, publisher: Publisher) -> tuple[Session, list[str]]:
        counts = await self._final_counts(excluded, publisher)
        records = self._control.state.experiment_records
        counts = {name: own for name, own in counts.items() if name in records}
        catalog = {name: (records[name].scale, own.arms) for name, own in counts.items()}
        session = await spare.open_spare(self._store, self._control, self._clock, excluded, catalog)
        mirror = session.mirror
        session.logged_before = np.array([0, *(own.time for own in counts.values()), 0])
        for name, own in counts.items():
            closed, tallies = own.closed.read(COUNTERS), own.tallies.read(TALLIES)[0]
            await spare.add_final_counts(mirror, mirror.rosters[name], closed, tallies, own.facets)

        async with self._clients.reader() as reader:
            replay = Replay(self._clients, session, counts, (reader, publisher), self._after_batch)
            cut_short = await replay.start()
            self._advance = self._steps("Joining feedback")
            if self._old:
                await self._catch_up_with(self._old, mirror, replay, publisher)
            else:
                answered = max((own.time for own in counts.values()), default=0)
                await restoring.restore_sticky_users(self._clients, session)
                await self._read_to_the_end(session, replay, answered)
        for name, own in counts.items():
            roster = mirror.rosters[name]
            roster.replace_evidence(
                Evidence.from_bytes(own.evidence) if own.evidence else Evidence()
            )
            roster.evidence.catch_up(roster.totals, self._clock())
            for code in own.facets.keys() & roster.facets.keys():
                facet = roster.facets[code]
                facet.restore_evidence(own.facets[code])
                if own.facets[code].evidence:
                    facet.evidence.catch_up(facet.totals, self._clock())
        return session, cut_short

    async def _final_counts(
        self, excluded: Periods, publisher: Publisher
    ) -> dict[str, FinalCounts]:
        self._advance = self._steps("Reading the checkpoint")
        state = self._control.state
        if (counts := await self._counts_of_old(publisher)) is None:
            checkpoint = state.checkpoint  # the totals that are read next are at least as new
            counts = await read_counts(self._clients)
            for own in counts.values():  # one that was not written again has not changed
                own.time, own.lead = max(own.time, checkpoint.time), max(own.lead, checkpoint.lead)
        else:
            checkpoint = Checkpoint()
        counts = {
            name: counts.get(name) or _first_counts(record, checkpoint, excluded)
            for name, record in state.experiment_records.items()
        }
        if wrong := {name: own for name, own in counts.items() if own.excluded != excluded}:
            advance = self._steps("Counting the log")
            await recount(self._clients, state, self._clock, wrong, excluded, advance)
        return counts

    async def _counts_of_old(self, publisher: Publisher) -> dict[str, FinalCounts] | None:
        """They are newer than Kafka's checkpoint, but can be had only between closings."""
        for _ in range(40) if self._old else ():
            assert self._old
            if taken := await take_counts(self._old.mirror, self._clock()):
                await drain(self._old, 1000, publisher.publish, self._topics)
                return {own.experiment: own for own in taken[1]}
            await asyncio.sleep(0.05)
        return None

    async def _catch_up_with(
        self, old: Session, new: Mirror, replay: Replay, publisher: Publisher
    ) -> None:
        """Reads what the old ledger has read and compares, again and again until that is quick."""
        ledger, names = old.mirror.ledger, list(map(partition_name, replay.partitions))
        rounds = shortfalls = 0
        while rounds < _MOST_ROUNDS:
            started = time.monotonic()
            await old.mirror.refresh()
            totals = {name: r.totals.sum(axis=0) for name, r in old.mirror.rosters.items()}
            closed_before, read_through = old.mirror.closed_before, await ledger.read_through()
            fences = dict(zip(names, await ledger.fences(names), strict=True))
            await drain(old, 1000, publisher.publish, self._topics)
            ends = await replay.ends()
            for partition, fence in zip(replay.partitions, fences.values(), strict=True):
                is_same = fence.topic_id in ("", replay.arrivals.topic_ids.get(partition.topic))
                ends[partition] = min(ends[partition], fence.offset) if is_same else 0
            await replay.reopen_selections()
            await replay.read_input(ends, answering=False)
            await replay.match(read_through)
            if new.excluded == old.mirror.excluded:
                try:
                    _compare(totals, new, self._control.state)
                except WouldLower:
                    # A refund that came in meanwhile lowers a sum too.
                    if (shortfalls := shortfalls + 1) < _MOST_ROUNDS:
                        continue
                    raise
            rounds, shortfalls = rounds + 1, 0
            # The old ledger may have claimed these and not closed them, so they are published.
            read_through = {name: max(read_through.get(name, 0), closed_before) for name in names}
            await replay.close(read_through, closed_before)
            if time.monotonic() - started < _QUICK_ROUND:
                break
        await replay.set_fences(fences)

    async def _read_to_the_end(self, session: Session, replay: Replay, answered: int) -> None:
        """Output since the checkpoint is published again, since the outbox may have held it."""
        if answered:
            await asyncio.sleep(0.5)  # for selections that were on their way to Kafka
        names, now = list(map(partition_name, replay.partitions)), self._clock()
        async with self._clients.reader(committed_only=False) as uncommitted:
            written = await uncommitted.end_offsets(replay.partitions)
        ends, until = await replay.ends(), now - closing_margin(session)
        # A transaction that is still open may hold anything since the checkpoint.
        if any(ends[partition] < written[partition] for partition in ends):
            until = answered
        await replay.reopen_selections()
        await replay.read_input(await replay.offsets_at(answered), answering=False)
        limit = max(answered, replay.newest_selection) + _LONGEST_BACKLOG
        if answered and limit < until and not replay.arrivals.sightings():
            ends, until = await replay.offsets_at(limit), limit
        await replay.read_input(ends, answering=True)
        until = max(until, answered)
        await replay.close(dict.fromkeys(names, until), until)
        ids, now = replay.arrivals.topic_ids, self._clock()
        positions = replay.positions.items()
        await replay.set_fences(
            {partition_name(p): Fence(n, now, ids[p.topic]) for p, n in positions}
        )

    async def _after_batch(self, count: int) -> None:
        """Stops before the new ledger takes the memory that the service needs."""
        self._advance(count)
        used, limit = await self._store.memory_if_told() or (0, 0)
        if used > (MEMORY_SHARE if self._old else _MEMORY_SHARE_ALONE) * limit > 0:
            raise UpperhandError(
                f"Redis at {self._store.address} uses {used / 1e6:,.0f} of its {limit / 1e6:,.0f} "
                "MB, which leaves no room to build a new ledger, so nothing was changed; raise its "
                "maxmemory"
            )

    async def _record_exclusions(self, excluded: Periods) -> None:
        known = {(old.start, old.end): old for old in self._control.state.all_of(Exclusion)}
        added = [Exclusion(*period, self._clock()) for period in excluded if period not in known]
        lifted = [old for period, old in known.items() if period not in excluded]
        await write_control(self._clients, *added, delete=lifted)


def _first_counts(
    record: ExperimentRecord, checkpoint: Checkpoint, excluded: Periods
) -> FinalCounts:
    """For an experiment with no totals in Kafka. If it may have had some, a recount is due."""
    is_newer = bool(record.windows) and record.windows[0][0] >= checkpoint.time
    is_empty = not checkpoint.time or (checkpoint.has_totals and is_newer)
    tallies = np.zeros(len(Tally))
    tallies[Tally.UNMATCHED] = checkpoint.unmatched.get(record.name, 0)
    tables = Table(COUNTERS, b""), Table.of(TALLIES, tallies)
    # A checkpoint with no totals vouches only for what was due a step before its time.
    time = max(checkpoint.time - 2 * CLOSING_STEP * (not checkpoint.has_totals), 0)
    left_out = excluded if is_empty else EVERYTHING
    return FinalCounts(record.name, time, checkpoint.lead, left_out, [], *tables)


def _compare(totals: dict[str, Rows], new: Mirror, control: ControlState) -> None:
    for name in filterfalse(control.is_freed, totals):
        old, roster = totals[name], new.rosters.get(name)
        rebuilt = roster.totals.sum(axis=0) if roster else np.zeros_like(old)
        # A rating that was changed meanwhile can lower the sum.
        for counter in _COMPARED[: -1 if roster and roster.scale[0] == "rating" else None]:
            if rebuilt[counter] < old[counter] - 1e-9 * abs(old[counter]):
                raise WouldLower(
                    f"Kafka no longer holds all that Redis has counted: {counter.name.lower()} of "
                    f"{name!r} would fall from {old[counter]:,.12g} to {rebuilt[counter]:,.12g}. "
                    "Nothing was changed; try again once its open decisions have closed"
                )
