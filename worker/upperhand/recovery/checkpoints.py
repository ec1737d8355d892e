"""Checkpoints: each experiment's final counts up to a time, kept in Kafka for as long as it lives.

A rebuild starts from them, so it needs neither the log nor any input but the last three windows.
The totals go on the models topic. A record on the control topic then says that they are complete.
"""

import asyncio
import secrets
import time
from collections.abc import Sequence
from typing import Self

import msgspec
from cramjam import zstd
from xxhash import xxh3_128_hexdigest

from upperhand.control.records import Checkpoint
from upperhand.control.writer import write_control
from upperhand.inputs.arrivals import Arrivals
from upperhand.ledger.counters.journal import COUNTERS, TALLIES, FacetSnapshot, Table
from upperhand.ledger.counters.mirror import Mirror
from upperhand.ledger.counters.roster import Roster
from upperhand.ledger.session import Session
from upperhand.store.ledger import LedgerStore, QuietMoment
from upperhand.store.lifecycle import Periods
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.publisher import RecordSet
from upperhand.streaming.runs import Partition

_KEY_PREFIX = b"totals/"
_PART_BYTES = 500 * 1024
_BYTES_AN_ARM = 1500  # at most
_SHORTEST, _LONGEST = 5.0, 60.0
# Large checkpoints are written less often, to average this many bytes a second.
_BYTES_A_SECOND = 20_000
# When traffic stops, a checkpoint is written without waiting, this many times in a row at most.
_EARLY_WRITES = 5
_MOST_SIGHTINGS = 4000


class FinalCounts(msgspec.Struct):
    """One experiment's counts of exactly what was due to close before `time`, and its evidence."""

    experiment: str
    time: int
    lead: int
    excluded: Periods
    arms: list[str]
    closed: Table
    tallies: Table
    evidence: bytes = b""
    facets: dict[int, FacetSnapshot] = {}

    @classmethod
    def of(cls, roster: Roster, moment: QuietMoment, excluded: Periods) -> Self:
        closed, tallies = Table.of(COUNTERS, roster.closed), Table.of(TALLIES, roster.tallies)
        counts = cls(roster.name, *moment, excluded, roster.arms[:], closed, tallies)
        counts.facets = roster.facet_snapshots()
        return counts


class _Part(msgspec.Struct, array_like=True):
    """A piece of one version of an experiment's counts."""

    version: str
    number: int
    count: int
    data: bytes


async def take_counts(
    mirror: Mirror, now: int, since: int = -1
) -> tuple[QuietMoment, list[FinalCounts]] | None:
    """None while closing is under way. `since` is a `mirror.changes`, and leaves out the rest."""
    moment = await mirror.ledger.quiet_moment()
    if not moment or moment.closed_before != mirror.closed_before:
        return None
    changed = map(mirror.numbered.get, mirror.changed_since(since))
    rosters = [r for r in changed if r and r.number not in mirror.archived]
    taken = [FinalCounts.of(roster, moment, mirror.excluded) for roster in rosters]
    for roster, counts in zip(rosters, taken, strict=True):
        if roster.reviewed_at != roster.changed_at:
            roster.review(now)
        counts.evidence = roster.evidence.to_bytes()
        await asyncio.sleep(0)  # requests go first
    return moment, taken


async def read_counts(clients: KafkaClients) -> dict[str, FinalCounts]:
    """For each experiment, the latest of which the topic has every part."""
    latest: dict[bytes, FinalCounts] = {}
    parts: dict[str, dict[int, bytes]] = {}
    async with clients.reader() as reader:
        async for _, records in reader.scan_topic(clients.config.topics.models):
            for record in records:
                key = (record.key or b"").rpartition(b"/")[0]
                if not record.value:
                    latest.pop(key, None)
                elif key.startswith(_KEY_PREFIX):
                    part = msgspec.msgpack.decode(record.value, type=_Part)
                    parts.setdefault(part.version, {})[part.number] = part.data
                    if len(parts[part.version]) == part.count:
                        data = b"".join(data for _, data in sorted(parts.pop(part.version).items()))
                        counts = msgspec.msgpack.decode(zstd.decompress(data), type=FinalCounts)
                        if counts.time >= latest.get(key, counts).time:
                            latest[key] = counts
    return {counts.experiment: counts for counts in latest.values()}


def _records_of(counts: FinalCounts) -> list[tuple[bytes, bytes]]:
    data, version = bytes(zstd.compress(msgspec.msgpack.encode(counts), 1)), secrets.token_hex(8)
    starts = range(0, len(data), _PART_BYTES)
    return [
        (
            _key_of(counts.experiment, number),
            msgspec.msgpack.encode(_Part(version, number, len(starts), data[at:][:_PART_BYTES])),
        )
        for number, at in enumerate(starts)
    ]


def _key_of(experiment: str, part: int) -> bytes:
    return _KEY_PREFIX + f"{xxh3_128_hexdigest(experiment.encode())}/{part}".encode()


async def delete_counts(clients: KafkaClients, rosters: Sequence[Roster]) -> None:
    """Of archived experiments. Deleting a part that never was does no harm."""
    sizes = {r.name: _BYTES_AN_ARM * len(r.arms) * (1 + len(r.facets)) for r in rosters}
    keys = [
        _key_of(name, n) for name, size in sizes.items() for n in range(1 + size // _PART_BYTES)
    ]
    if keys:
        async with clients.publisher() as publisher:
            topic = clients.config.topics.models
            await publisher.publish([RecordSet(topic, [None] * len(keys), keys, spread=0)])


async def wait_for_delivery(ledger: LedgerStore) -> None:
    """Of the entries that are in the outbox now."""
    await ledger.clear_delivered()
    waiting = await ledger.undelivered()
    while not await ledger.is_delivered(waiting):
        await asyncio.sleep(0.1)
        await ledger.clear_delivered()


def recall_sightings(checkpoint: Checkpoint, arrivals: Arrivals) -> None:
    arrivals.note_topics(checkpoint.topic_ids)
    for topic, number, *sighting in checkpoint.sightings:
        arrivals.note(Partition(topic, number), *sighting)


class Checkpointer:
    """Writes a checkpoint from time to time, with the experiments that have changed."""

    def __init__(self, clients: KafkaClients, arrivals: Arrivals) -> None:
        self._clients, self._arrivals = clients, arrivals
        self._session: Session | None = None
        self._last = Checkpoint()
        self._written = -1
        """The mirror's `changes` when they were last taken."""
        self._written_at = self._looked_at = -1
        """Positions in the journal."""
        self._next, self._every = 0.0, _SHORTEST

    async def write_if_due(self, session: Session) -> None:
        position, now = session.mirror.ledger.seen.journal, time.monotonic()
        is_idle, self._looked_at = position == self._looked_at, position
        if now >= self._next - is_idle * _EARLY_WRITES * self._every:
            await self.write(session)

    async def write(self, session: Session) -> None:
        """Does nothing if nothing has changed, or while closing is under way."""
        mirror, ledger = session.mirror, session.mirror.ledger
        # Another selector's checkpoint may have put older totals in the place of these.
        if session is not self._session or not await self._is_latest(session):
            self._session, self._written, self._written_at = session, -1, -1
        if ledger.seen.journal == self._written_at or not mirror.closed_before:
            return
        position, changes = ledger.seen.journal, mirror.changes
        if not (taken := await take_counts(mirror, session.clock(), since=self._written)):
            return
        # Until Kafka has the outbox's entries, only the ledger could publish them.
        await wait_for_delivery(ledger)
        await mirror.refresh()  # they left the outbox by delivery, and not with the ledger

        size = await self._publish(*taken)
        self._written, self._written_at = changes, position
        longest = max(session.windows, default=0) / 1000
        self._every = max(min(max(longest / 10, _SHORTEST), _LONGEST), size / _BYTES_A_SECOND)
        self._next = max(self._next, time.monotonic()) + self._every

    async def _is_latest(self, session: Session) -> bool:
        if session.control.state.checkpoint != self._last:
            await session.control.catch_up()
        return session.control.state.checkpoint == self._last

    async def _publish(self, moment: QuietMoment, taken: list[FinalCounts]) -> int:
        config, records = self._clients.config, []
        for counts in taken:
            records += _records_of(counts)
            await asyncio.sleep(0)  # requests go first
        keys, values = [key for key, _ in records], [value for _, value in records]
        async with self._clients.publisher() as publisher:
            await publisher.publish([RecordSet(config.topics.models, values, keys, spread=0)])
        theirs = {
            p: s for p, s in self._arrivals.sightings().items() if p.topic not in config.topics
        }
        stride = 1 + sum(map(len, theirs.values())) // _MOST_SIGHTINGS
        sightings = [(*p, *one) for p, own in theirs.items() for one in own[::-stride]]
        self._last = Checkpoint(*moment, {}, True, sightings, dict(self._arrivals.topic_ids))
        await write_control(self._clients, self._last)
        return sum(map(len, values))
