"""Takes fetched records out of aiokafka a partition at a time, with no Python step a record."""

import asyncio
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

from aiokafka import AIOKafkaConsumer
from aiokafka.consumer.fetcher import FetchResult
from aiokafka.errors import CorruptRecordException, KafkaError
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.default_records import DefaultRecord

from upperhand.streaming.compression import Unreadable, install_codecs

Headers = Sequence[tuple[str, bytes | None]]

CREATE_TIME, LOG_APPEND_TIME = 0, 1
"""The values of a record's `timestamp_type`."""

_RUN_BYTES = 48 << 20
_RECORD_BYTES = 100
_value = attrgetter("value")

install_codecs()


class Partition(NamedTuple):
    """A topic's name and the number of one of its partitions."""

    topic: str
    partition: int


class Record(Protocol):
    """A Kafka record. Its timestamp is in milliseconds."""

    @property
    def offset(self) -> int: ...
    @property
    def timestamp(self) -> int: ...
    @property
    def timestamp_type(self) -> int: ...
    @property
    def key(self) -> bytes | None: ...
    @property
    def value(self) -> bytes | None: ...
    @property
    def headers(self) -> Headers: ...


@dataclass(slots=True)
class Run:
    """All committed records of one partition from offset `start` up to `end`.

    Transaction markers take offsets too, so a run may be longer than its records, or have none.
    """

    start: int
    end: int
    records: list[Record]

    def head(self, count: int) -> "Run":
        """The first `count` records: this same run, if that is all of them."""
        if count >= len(self.records):
            return self
        return Run(self.start, self.records[count].offset, self.records[:count])

    def tail(self, count: int) -> "Run":
        return Run(self.records[count].offset, self.end, self.records[count:])


async def take_runs(
    consumer: AIOKafkaConsumer,
    wanted: Container[Any],
    wait: float,
    pace: Callable[[int], float] = lambda _: 0,
) -> tuple[dict[Partition, Run], dict[Partition, Exception]]:
    """The wanted partitions' runs, and the errors of those that failed, within `wait` seconds.

    `pace` is told the number of records, and says how long the next fetch should wait.
    """
    fetcher, loop = consumer._fetcher, asyncio.get_running_loop()
    with consumer._subscription.fetch_context():
        if wait and not any(partition in wanted for partition in fetcher._records):
            waiter = fetcher._create_fetch_waiter()
            timer = loop.call_later(wait, fetcher._notify, waiter)
            await waiter
            timer.cancel()

    ready = {key: result for key, result in fetcher._records.items() if key in wanted}
    runs: dict[Partition, Run] = {}
    errors: dict[Partition, Exception] = {}
    taken_at = loop.time()
    for partition, result in ready.items():
        del fetcher._records[partition]
        try:
            if not isinstance(result, FetchResult):
                result.check_raise()
            elif result.check_assignment(partition):
                runs[Partition(*partition)] = _unpack(result._partition_records)
                result._update_position()
        except KafkaError as error:
            errors[Partition(*partition)] = error
    if ready:
        pause = pace(sum(len(run.records) for run in runs.values()))
        loop.call_at(taken_at + pause, fetcher._notify, fetcher._wait_consume_future)
    return runs, errors


def _unpack(fetched: Any) -> Run:
    """Whatever is left over once a run is large will be fetched again."""
    start, inflated = fetched.next_fetch_offset, 0
    records: list[Record] = []
    while inflated < _RUN_BYTES and (batch := fetched._records.next_batch()) is not None:
        if not batch.validate_crc():
            raise CorruptRecordException(f"the batch at offset {batch.base_offset} is damaged")
        if (
            not (batch.is_transactional and _is_aborted(fetched, batch))
            and not batch.is_control_batch
        ):
            first = len(records)
            try:
                records.extend(batch)
            except (UnicodeDecodeError, Unreadable):
                records += _unreadable(batch, after=records[-1].offset if records else -1)
            if batch.compression_type:
                values = filter(None, map(_value, records[first:]))
                inflated += sum(map(len, values)) + _RECORD_BYTES * (len(records) - first)
        fetched.next_fetch_offset = batch.next_offset
    if records and records[0].offset < start:
        records = [record for record in records if record.offset >= start]
    return Run(start, fetched.next_fetch_offset, records)


def _is_aborted(fetched: Any, batch: Any) -> bool:
    fetched._consume_aborted_up_to(batch.base_offset)
    # Compaction may leave a transaction's marker with no record in it (KAFKA-7467).
    if batch.is_control_batch and any(ControlRecord.parse(r.key) == ABORT_MARKER for r in batch):
        fetched._aborted_producers.discard(batch.producer_id)
    return batch.producer_id in fetched._aborted_producers


def _unreadable(batch: Any, after: int) -> list[Record]:
    """The rest of a batch that is too large, or has a header name that is not UTF-8, as empty."""
    offsets = range(max(batch.base_offset, after + 1), batch.next_offset)
    return [DefaultRecord(offset, batch.max_timestamp, 0, None, None, []) for offset in offsets]
