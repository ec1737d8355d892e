"""The trainer's agent: appends outcomes to the table, and keeps the table in order."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import msgspec
import pyarrow as pa

from upperhand import metrics
from upperhand.config import Config
from upperhand.log import segments
from upperhand.log.assembly import Assembly
from upperhand.log.omissions import Omissions
from upperhand.log.reading import expiry, resume_offset
from upperhand.log.schema import decode_outcomes, outcomes_of
from upperhand.log.segments import POSITION_KEY, Position, Segment
from upperhand.runtime.errors import Unreachable
from upperhand.streaming.fetch import Fetch
from upperhand.streaming.publisher import Parcel, Publisher, spread_of
from upperhand.streaming.reader import Reader
from upperhand.streaming.runs import Partition, Run
from upperhand.streaming.table import Moved, Table
from upperhand.trainer import upkeep

UPKEEP_EVERY = 5.0

log = logging.getLogger(__name__)


@dataclass
class Share:
    """One partition of the table."""

    number: int
    generation: int | None
    position: Position = field(default_factory=Position)
    segments: defaultdict[str, set[Segment]] = field(default_factory=lambda: defaultdict(set))
    next_upkeep: float = 0.0


class Intake:
    def __init__(self, config: Config, publisher: Publisher, reader: Reader) -> None:
        self._config, self._publisher, self._reader = config, publisher, reader
        self._shares: dict[int, Share] = {}
        self._in_use: set[str] = set()
        self.table: Table

    async def handle(self, fetch: Fetch) -> None:
        started = time.process_time()
        for partition, run in fetch.runs.items():
            try:
                share = self._current(partition.partition) or await self._open(partition, fetch)
                if share is None:
                    continue
                await self._append(share, run)
                await self._keep_up(share)
            except (Moved, Unreachable):
                self._shares.pop(partition.partition, None)
                fetch.seek(partition, run.start)
                await asyncio.sleep(0.1)
        behind = any(self.is_behind(key.partition, run.end) for key, run in fetch.runs.items())
        if any(run.records for run in fetch.runs.values()) and not behind:
            # Fewer and larger segments cost less, and nothing waits for the log.
            await asyncio.sleep(min(max(0.5, 10 * (time.process_time() - started)), 1.5))

    def lag(self) -> int:
        lags = self.table.app.lag().items()
        return sum(lag for key, lag in lags if key.topic == self._config.topics.outcomes)

    def is_behind(self, partition: int, offset: int) -> bool:
        """As of the latest fetch."""
        return offset < self.table.app.end_offset(
            Partition(self._config.topics.outcomes, partition)
        )

    async def end_of(self, share: Share) -> int:
        partition = Partition(self._config.topics.outcomes, share.number)
        return (await self._reader.end_offsets([partition]))[partition]

    def home(self, experiment: str) -> Share | None:
        """The partition that holds the experiment's log, if this trainer has it ready."""
        return self._current(self._home_of(experiment))

    @contextmanager
    def reading(self, experiment: str) -> Iterator[Iterator[bytes]]:
        """The experiment's segments as they are now, oldest first. Upkeep leaves them be."""
        if not (share := self.home(experiment)):
            raise Moved
        self._in_use.add(experiment)
        try:
            yield self._values(share, share.segments[experiment].copy())
        finally:
            self._in_use.remove(experiment)

    def _values(self, share: Share, wanted: Collection[Segment]) -> Iterator[bytes]:
        for segment in sorted(wanted, key=lambda segment: (segment.newest, segment.offset)):
            if (value := self.table.read(share.number, segment.key)) is None:
                raise Moved  # a rewrite that was under way, or another trainer's, has replaced it
            yield value

    def _home_of(self, experiment: str) -> int:
        count = self.table.app.partition_count(self._config.topics.outcomes)
        return spread_of(experiment.encode()) % count if count else -1

    def _current(self, number: int) -> Share | None:
        share = self._shares.get(number)
        return share if share and share.generation == self.table.generation else None

    async def _open(self, partition: Partition, fetch: Fetch) -> Share | None:
        """The table says where to go on reading, since it can outlive the group's offsets."""
        share = Share(partition.partition, self.table.generation)
        if share.generation is None or not self.table.holds(share.number):
            raise Moved
        await self.table.checkpoint(share.number)
        self._list(share)
        offset = await resume_offset(self._reader, partition, share.position)
        first = (await self._reader.start_offsets([partition]))[partition]
        if offset <= first and offset < share.position.offset:
            log.warning("%s was recreated; reading partition %d from its start", *partition)
            share.position = Position()
        self._shares[share.number] = share
        if max(offset, first) == fetch.runs[partition].start:
            return share
        fetch.seek(partition, max(offset, first))
        return None

    def _list(self, share: Share) -> None:
        share.position = segments.position_of(self.table.read(share.number, POSITION_KEY))
        share.segments.clear()
        for key in self.table.keys_of(share.number):
            if segment := segments.segment_of(key):
                share.segments[segment.experiment].add(segment)

    async def _append(self, share: Share, run: Run) -> None:
        if run.end == share.position.offset and not run.records:
            return
        tables, unusable = decode_outcomes(run.records)
        await self._add(share, tables, run.end)
        # Written last: whatever it vouches for is in the changelog before it.
        position = Position(
            run.end, run.records[-1].timestamp if run.records else share.position.time
        )
        await self.table.write(share.number, {POSITION_KEY: msgspec.json.encode(position)})
        where = f"partition {share.number} of {self._config.topics.outcomes}"
        if (lost := run.start - share.position.offset) > 0:
            log.error("Kafka deleted %d records of %s before they were read", lost, where)
            metrics.UNLOGGED.labels("deleted").inc(lost)
        if unusable:
            log.warning(
                "skipped %d records of %s that are not outcomes, from offset %d",
                *(len(unusable), where, unusable[0]),
            )
            metrics.UNLOGGED.labels("unusable").inc(len(unusable))
        for experiment in tables.keys() & self._config.experiments.keys():
            metrics.LOGGED.labels(experiment).inc(len(tables[experiment]))
        share.position = position

    async def _add(self, share: Share, tables: dict[str, pa.Table], offset: int) -> None:
        new = [found for name, t in tables.items() for found in segments.encode(name, t, offset)]
        await self.table.write(share.number, {segment.key: value for segment, value in new})
        for segment, _ in new:
            share.segments[segment.experiment].add(segment)

    async def _delete(self, share: Share, old: Collection[Segment]) -> None:
        await self.table.write(share.number, {segment.key: None for segment in old})
        for segment in old:
            share.segments[segment.experiment].discard(segment)

    async def _keep_up(self, share: Share) -> None:
        if time.monotonic() < share.next_upkeep:
            return
        share.next_upkeep = time.monotonic() + UPKEEP_EVERY
        for experiment, held in list(share.segments.items()):
            if experiment in self._in_use:
                continue
            since = expiry(self._config)
            await self._delete(share, upkeep.expired(held, since))
            if not held:
                share.segments.pop(experiment, None)
            elif self._home_of(experiment) not in (share.number, -1):
                await self._send_home(share, experiment, list(held)[: upkeep.MERGED_AT_ONCE])
                share.next_upkeep = 0
            elif old := upkeep.to_rewrite(held, since, self._config.retention):
                offset = max(segment.offset for segment in old)
                await self._add(share, {experiment: self._rows(share, old)}, offset)
                await self._delete(share, old)
        with suppress(Unreachable):
            if await self.table.checkpoint(share.number):
                self._list(share)

    def _rows(self, share: Share, wanted: Collection[Segment]) -> pa.Table:
        assembly = Assembly(None, Omissions(), expiry(self._config))
        for value in self._values(share, wanted):
            assembly.add_segment(value)
        return assembly.finish()

    async def _send_home(self, share: Share, experiment: str, strays: list[Segment]) -> None:
        """Outcomes stray when a producer uses another key, or the topic gains partitions."""
        for stray in strays:
            outcomes = outcomes_of(experiment, self._rows(share, [stray]))
            values = list(map(msgspec.json.encode, outcomes))
            parcel = Parcel.keyed(self._config.topics.outcomes, experiment.encode(), values)
            await self._publisher.publish_patiently([parcel])
            await self._delete(share, [stray])
