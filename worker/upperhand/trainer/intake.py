"""The trainer's agent, which appends outcomes to the table."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from upperhand import metrics
from upperhand.config import Config
from upperhand.control.follower import ControlFollower
from upperhand.log.reading import resume_offset
from upperhand.log.schema import decode_outcomes
from upperhand.log.segments import Position
from upperhand.runtime.clock import Clock
from upperhand.runtime.errors import Unreachable
from upperhand.streaming.fetch import Fetch
from upperhand.streaming.publisher import Publisher, spread_of
from upperhand.streaming.reader import Reader
from upperhand.streaming.runs import Partition, Run
from upperhand.streaming.table import Moved, Table
from upperhand.trainer import gauges
from upperhand.trainer.partition import LogPartition
from upperhand.trainer.upkeep import Upkeep

log = logging.getLogger(__name__)


class Intake:
    """Turns fetched outcomes into segments, and is the table's only writer.

    Set `table` before the first fetch. The table needs the app, which needs this handler.
    """

    table: Table

    def __init__(
        self,
        config: Config,
        publisher: Publisher,
        reader: Reader,
        follower: ControlFollower,
        clock: Clock,
    ) -> None:
        self._config, self._topic = config, config.topics.outcomes
        self._publisher, self._reader = publisher, reader
        self._follower, self._clock = follower, clock
        self._partitions: dict[int, LogPartition] = {}
        self._upkeep: dict[int, Upkeep] = {}

    async def handle(self, fetch: Fetch) -> None:
        """Takes in a fetch, and then pauses unless there is a backlog."""
        started = time.process_time()
        await self.take(fetch)
        behind = any(self.is_behind(key.partition, run.end) for key, run in fetch.runs.items())
        if any(run.records for run in fetch.runs.values()) and not behind:
            # Fewer and larger segments cost less, and nothing waits for the log.
            await asyncio.sleep(min(max(0.5, 10 * (time.process_time() - started)), 1.5))

    async def take(self, fetch: Fetch) -> None:
        for source, run in fetch.runs.items():
            try:
                if partition := self._current(source.partition) or await self._open(source, fetch):
                    await self._append(partition, run)
                    await self._upkeep[partition.number].run_if_due(self._home_of)
            except (Moved, Unreachable):
                self._partitions.pop(source.partition, None)
                fetch.seek(source, run.start)
                await asyncio.sleep(0.1)

    def lag(self) -> int:
        lags = self.table.app.lag().items()
        return sum(lag for key, lag in lags if key.topic == self._topic)

    def is_behind(self, number: int, offset: int) -> bool:
        """As of the latest fetch."""
        return offset < self.table.app.end_offset(Partition(self._topic, number))

    async def end_of(self, partition: LogPartition) -> int:
        """The end offset of the outcomes that feed this partition."""
        source = Partition(self._topic, partition.number)
        return (await self._reader.end_offsets([source]))[source]

    def home(self, experiment: str) -> LogPartition | None:
        """The partition that holds the experiment's log, if this trainer has it ready."""
        number = self._home_of(experiment)
        return None if number is None else self._current(number)

    @contextmanager
    def reading(self, experiment: str) -> Iterator[Iterator[bytes]]:
        """The experiment's segments as they are now, oldest first. Upkeep leaves them alone."""
        if not (partition := self.home(experiment)):
            raise Moved
        partition.in_use.add(experiment)
        try:
            yield partition.values(partition.segments[experiment].copy())
        finally:
            partition.in_use.remove(experiment)

    def _home_of(self, experiment: str) -> int | None:
        count = self.table.app.partition_count(self._topic)
        return spread_of(experiment.encode()) % count if count else None

    def _current(self, number: int) -> LogPartition | None:
        partition = self._partitions.get(number)
        return partition if partition and partition.generation == self.table.generation else None

    async def _open(self, source: Partition, fetch: Fetch) -> LogPartition | None:
        """The table says where to go on reading, since it can outlive the group's offsets."""
        partition = LogPartition(self.table, source.partition, self._follower)
        await partition.load()
        offset = await resume_offset(self._reader, source, partition.position)
        first = (await self._reader.start_offsets([source]))[source]
        if offset <= first and offset < partition.position.offset:
            log.warning("%s was recreated; reading partition %d from its start", *source)
            partition.position = Position()
        self._partitions[partition.number] = partition
        self._upkeep[partition.number] = Upkeep(
            self._config, partition, self._publisher, self._follower.state, self._clock
        )
        if max(offset, first) == fetch.runs[source].start:
            return partition
        fetch.seek(source, max(offset, first))
        return None

    async def _append(self, partition: LogPartition, run: Run) -> None:
        before = partition.position
        if run.end == before.offset and not run.records:
            return
        tables, unusable = decode_outcomes(run.records)
        await partition.add(tables, run.end)
        # The position is written last, so all that it vouches for is in the changelog before it.
        await partition.save_position(
            Position(run.end, run.records[-1].timestamp if run.records else before.time)
        )
        where = f"partition {partition.number} of {self._topic}"
        if (lost := run.start - before.offset) > 0:
            log.error("Kafka deleted %d records of %s before they were read", lost, where)
            metrics.UNLOGGED.labels("deleted").inc(lost)
        if unusable:
            log.warning(
                "skipped %d records of %s that are not outcomes, from offset %d",
                *(len(unusable), where, unusable[0]),
            )
            metrics.UNLOGGED.labels("unusable").inc(len(unusable))
        for experiment in tables.keys() & self._follower.state.experiments.keys():
            metrics.LOGGED.labels(gauges.watched.label(experiment)).inc(len(tables[experiment]))
