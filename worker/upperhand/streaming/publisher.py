"""Writes batches to Kafka, and returns only once the brokers have them."""

import asyncio
import random
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, count, islice, repeat
from typing import Any, Literal, NamedTuple, Self

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, UnknownTopicOrPartitionError
from aiokafka.partitioner import murmur2
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.record.default_records import DefaultRecordBatch

from upperhand.config import Config
from upperhand.runtime.clock import milliseconds
from upperhand.runtime.errors import Unreachable
from upperhand.runtime.health import health
from upperhand.streaming.connection import (
    FAILOVER_TIMEOUT,
    REQUEST_TIMEOUT,
    bootstrap,
    client_settings,
    reaching,
)
from upperhand.streaming.runs import LOG_APPEND_TIME, Headers, Partition

BATCH_BYTES = 512 * 1024
_CODECS = {"gzip": DefaultRecordBatch.CODEC_GZIP, "zstd": DefaultRecordBatch.CODEC_ZSTD}


@dataclass(slots=True)
class RecordSet:
    """Records for one partition: `spread` modulo the topic's partition count, or any."""

    topic: str
    values: Sequence[bytes | None]
    keys: Sequence[bytes | None] | None = None
    headers: Sequence[Headers] | None = None
    spread: int | None = None

    @classmethod
    def keyed(cls, topic: str, key: bytes, values: Sequence[bytes | None]) -> Self:
        """All under one key, in the partition that Kafka's default partitioner gives it."""
        return cls(topic, values, [key] * len(values), spread=spread_of(key))


class Receipt(NamedTuple):
    """What the broker confirms of the last record that a call wrote to one partition."""

    offset: int
    append_time: int | None
    """The broker's timestamp. None if the topic keeps its producers' timestamps."""


@lru_cache(maxsize=8192)
def spread_of(key: bytes) -> int:
    hashed: int = murmur2(key)
    return hashed & 0x7FFFFFFF


class Publisher:
    """An idempotent producer, which connects again by itself after a failure.

    It compresses with gzip by default, because every Kafka client can read that.
    """

    RETRY_AFTER = 0.5

    def __init__(self, config: Config, compression: Literal["gzip", "zstd"] = "gzip") -> None:
        self._kafka = config.kafka
        self._codec = _CODECS[compression]
        # The log's segments and the models are dense already.
        dense = config.topics.log, config.topics.models
        self._codecs = dict.fromkeys(dense, DefaultRecordBatch.CODEC_NONE)
        self._producer: AIOKafkaProducer | None = None
        self._connecting = asyncio.Lock()
        self._waiting: set[object] = set()

    async def __aenter__(self) -> Self:
        await bootstrap(self._kafka, self._connect())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._discard(self._producer)

    async def publish(self, record_sets: Iterable[RecordSet]) -> dict[Partition, Receipt]:
        """Raises `Unreachable` if Kafka does not confirm. Some records may have arrived even so."""
        producer = self._producer
        try:
            with reaching(self._kafka):
                producer = producer or await self._connect()
                deliveries = []
                for (topic, partition), own in (await _by_partition(producer, record_sets)).items():
                    for batch in _batches(own, self._codecs.get(topic, self._codec)):
                        sent = await producer.send_batch(batch, topic, partition=partition)
                        # Of several that fail together only the first is awaited.
                        sent.add_done_callback(_retrieve)
                        deliveries.append((sent, batch.record_count()))
                async with asyncio.timeout(FAILOVER_TIMEOUT):
                    return dict([_receipt(await sent, size) for sent, size in deliveries])
        except Unreachable:
            # After a failed batch an idempotent producer's sequence numbers have a hole.
            await self._discard(producer)
            raise

    async def publish_patiently(self, record_sets: Sequence[RecordSet]) -> None:
        """Waits for as long as Kafka is away. Records may arrive twice."""
        self._waiting.add(call := object())
        try:
            await self._publish_until_confirmed(record_sets)
        finally:
            self._waiting.remove(call)

    async def flush(self) -> None:
        """Waits for the calls of `publish_patiently` that are under way now."""
        calls = self._waiting.copy()
        while calls & self._waiting:  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    async def _publish_until_confirmed(self, record_sets: Sequence[RecordSet]) -> None:
        while True:
            try:
                await self.publish(record_sets)
            except Unreachable as error:
                health.down("Kafka", str(error), seen_by="publisher")
                await asyncio.sleep(self.RETRY_AFTER)
            else:
                health.up("Kafka", seen_by="publisher")
                return

    async def _connect(self) -> AIOKafkaProducer:
        async with self._connecting:
            if self._producer is None:
                producer = AIOKafkaProducer(
                    **client_settings(self._kafka),
                    enable_idempotence=True,
                    max_batch_size=BATCH_BYTES,
                )
                try:
                    async with asyncio.timeout(REQUEST_TIMEOUT):
                        await producer.start()
                except BaseException:
                    await self._discard(producer)
                    raise
                # It is for transactions, and without one it fails. A failed producer is discarded.
                producer._txn_manager.fatal_error = lambda _: None
                # This bounds the wait for room in a partition's queue, and no single request.
                producer._request_timeout_ms = int(FAILOVER_TIMEOUT * 1000)
                self._producer = producer
            return self._producer

    async def _discard(self, producer: AIOKafkaProducer | None) -> None:
        if producer is None:
            return
        # `stop` would wait for ever to deliver what is pending.
        producer._closed = True
        if sender := producer._sender.sender_task:
            sender.cancel()
        client = producer.client
        if self._producer is producer:
            self._producer = None
        await client.close()


def _receipt(batch: Any, size: int) -> tuple[Partition, Receipt]:
    append_time = batch.timestamp if batch.timestamp_type == LOG_APPEND_TIME else None
    return Partition(batch.topic, batch.partition), Receipt(batch.offset + size - 1, append_time)


def _retrieve(delivery: asyncio.Future[Any]) -> None:
    if not delivery.cancelled():
        delivery.exception()


async def _by_partition(
    producer: AIOKafkaProducer, record_sets: Iterable[RecordSet]
) -> dict[tuple[str, int], list[RecordSet]]:
    """A partition takes one batch at a time, so its record sets should share batches."""
    counts: dict[str, int] = {}
    groups: dict[tuple[str, int], list[RecordSet]] = {}
    for record_set in record_sets:
        if record_set.topic not in counts:
            counts[record_set.topic] = await _partition_count(producer, record_set.topic)
        spread = random.getrandbits(16) if record_set.spread is None else record_set.spread
        groups.setdefault((record_set.topic, spread % counts[record_set.topic]), []).append(
            record_set
        )
    return groups


async def _partition_count(producer: AIOKafkaProducer, topic: str) -> int:
    try:
        return len(await producer.partitions_for(topic))
    except UnknownTopicOrPartitionError:
        raise KafkaError(f"found no topic {topic}; if it was deleted, a start creates it") from None


def _batches(record_sets: list[RecordSet], codec: int) -> Iterator[Any]:
    keys: list[bytes | None] = []
    values: list[bytes | None] = []
    headers: list[Headers] = []
    for record_set in record_sets:
        values += record_set.values
        keys += record_set.keys or [None] * len(record_set.values)
        headers += record_set.headers or [[]] * len(record_set.values)
    done = 0
    columns: list[list[Any]] = [keys, values, headers]
    unread: list[Iterator[Any]] = [islice(column, 1, None) for column in columns]
    while done < len(values):
        batch = BatchBuilder(BATCH_BYTES, codec)
        # The compiled builder, called with no Python step a record. It returns None when full.
        # Each batch starts with the record that was taken for the last one, and did not fit.
        records = [chain([all_[done]], rest) for all_, rest in zip(columns, unread, strict=True)]
        offsets = count()
        appended = map(batch._builder.append, offsets, repeat(milliseconds()), *records)
        deque(iter(appended.__next__, None), maxlen=0)
        batch._relative_offset = next(offsets) - 1
        done += batch._relative_offset
        batch.close()
        yield batch
