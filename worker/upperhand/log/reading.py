"""Reads the log straight from Kafka, whether or not a trainer is running."""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence

import pyarrow as pa

from upperhand.config import Config
from upperhand.log.builder import LogBuilder
from upperhand.log.omissions import read_omissions
from upperhand.log.schema import decode_outcomes
from upperhand.log.segments import POSITION_KEY, Position, position_of, segment_of
from upperhand.runtime.clock import Clock, milliseconds
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.reader import Reader
from upperhand.streaming.runs import Partition

# Most small segments are merged and deleted soon after they are written. Waiting this long before
# decoding one saves that work. A deletion that comes later only leaves repeats, which are dropped.
_WAITING_BYTES = 32 << 20


def expiry(config: Config, clock: Clock = milliseconds) -> int:
    """Rows that entered the log before this time have expired."""
    return clock() - int(config.retention * 1000)


async def read_log(
    clients: KafkaClients,
    experiment: str,
    columns: Sequence[str] | None = None,
    only_id: str | None = None,
    clock: Clock = milliseconds,
) -> pa.Table:
    return (await read_logs(clients, [experiment], columns, only_id, clock))[experiment]


async def read_logs(
    clients: KafkaClients,
    experiments: Collection[str],
    columns: Sequence[str] | None = None,
    only_id: str | None = None,
    clock: Clock = milliseconds,
) -> dict[str, pa.Table]:
    omissions, since = await read_omissions(clients), expiry(clients.config, clock)
    logs = {name: LogBuilder(columns, omissions, since, only_id=only_id) for name in experiments}
    async for _ in fill(clients, logs):
        pass
    return {name: log.finish() for name, log in logs.items()}


async def fill(clients: KafkaClients, logs: Mapping[str, LogBuilder]) -> AsyncIterator[str]:
    """Adds the table's segments, and the outcomes that are not in them yet.

    Yields the experiment after each part.
    """
    positions: dict[int, Position] = {}
    config = clients.config
    async with clients.reader() as reader:
        # Every partition is read, since outcomes may have been sent to any.
        async for experiment, value in _segments(reader, config, logs, positions):
            logs[experiment].add_segment(value)
            yield experiment
        start = {
            partition: await resume_offset(reader, partition, positions.get(partition.partition))
            for partition in await reader.partitions([config.topics.outcomes])
        }
        async for _, records in reader.scan(start):
            for experiment, table in decode_outcomes(records)[0].items():
                if experiment in logs:
                    logs[experiment].add(table)
                    yield experiment


async def resume_offset(reader: Reader, partition: Partition, position: Position | None) -> int:
    """Where the outcomes that the table lacks begin. The time sees through a recreated topic."""
    position = position or Position()
    later = await reader.offsets_at([partition], position.time + 1)
    return min(position.offset, later[partition])


async def _segments(
    reader: Reader, config: Config, wanted: Mapping[str, object], positions: dict[int, Position]
) -> AsyncIterator[tuple[str, bytes]]:
    waiting: dict[bytes | None, tuple[str, bytes]] = {}
    size = 0
    async for partition, records in reader.scan_topic(config.topics.log):
        for record in records:
            key, value = record.key, record.value
            if key == POSITION_KEY:
                positions[partition.partition] = position_of(value)
            elif key in waiting:
                if value is None:
                    size -= len(waiting.pop(key)[1])
            elif value and (segment := segment_of(key)) and segment.experiment in wanted:
                waiting[key] = segment.experiment, value
                size += len(value)
        while size > _WAITING_BYTES:
            oldest = waiting.pop(next(iter(waiting)))
            size -= len(oldest[1])
            yield oldest
    for found in waiting.values():
        yield found
