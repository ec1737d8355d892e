"""Looks at topics outside any consumer group: their offsets, and scans of their records."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping
from typing import Self

from aiokafka import AIOKafkaConsumer, TopicPartition

from upperhand.config import Config
from upperhand.streaming.aiokafka_patches import close_consumer
from upperhand.streaming.connection import FAILOVER_TIMEOUT, bootstrap, client_settings, reaching
from upperhand.streaming.metadata import TopicMetadata, describe_topics
from upperhand.streaming.runs import Partition, Record, take_runs

Offsets = dict[Partition, int]


class Reader:
    """Every method raises `Unreachable` when Kafka does not answer. One scan at a time."""

    def __init__(self, config: Config, *, committed_only: bool = True) -> None:
        self._kafka = config.kafka
        self._consumer = AIOKafkaConsumer(
            **client_settings(config.kafka),
            isolation_level="read_committed" if committed_only else "read_uncommitted",
            auto_offset_reset="earliest",
            max_partition_fetch_bytes=8 << 20,
            fetch_max_wait_ms=20,
        )
        # This bounds all the tries of a call for offsets, and no single request.
        self._consumer._request_timeout_ms = int(FAILOVER_TIMEOUT * 1000)

    async def __aenter__(self) -> Self:
        try:
            await bootstrap(self._kafka, self._consumer.start())
        except BaseException:
            await close_consumer(self._consumer)
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await close_consumer(self._consumer)

    async def partitions(self, topics: Iterable[str]) -> list[Partition]:
        """As the brokers have them now. A topic that does not exist has none."""
        found = await self._describe(topics := list(topics))
        return [Partition(topic, n) for topic in topics for n in range(found[topic].partitions)]

    async def topic_ids(self, topics: Iterable[str]) -> dict[str, str]:
        """Of those that exist. A recreated topic has a new id; before Kafka 2.8 all ids are ""."""
        found = await self._describe(list(topics))
        return {name: topic.id for name, topic in found.items() if topic.partitions}

    async def _describe(self, topics: list[str]) -> dict[str, TopicMetadata]:
        with reaching(self._kafka):
            self._consumer._client.set_topics(topics)
            return await describe_topics(self._consumer._client, topics)

    async def start_offsets(self, partitions: Iterable[Partition]) -> Offsets:
        with reaching(self._kafka):
            found = await self._consumer.beginning_offsets(_theirs(partitions))
        return {Partition(*partition): offset for partition, offset in found.items()}

    async def end_offsets(self, partitions: Iterable[Partition]) -> Offsets:
        with reaching(self._kafka):
            found = await self._consumer.end_offsets(_theirs(partitions))
        return {Partition(*partition): offset for partition, offset in found.items()}

    async def offsets_at(self, partitions: Iterable[Partition], milliseconds: int) -> Offsets:
        """Of the first record at or after that time, else the end."""
        offsets = await self.end_offsets(partitions)
        with reaching(self._kafka):
            times = dict.fromkeys(_theirs(offsets), max(milliseconds, 0))
            found = await self._consumer.offsets_for_times(times)
        return offsets | {Partition(*key): at.offset for key, at in found.items() if at}

    async def scan(
        self, start: Mapping[Partition, int], end: Mapping[Partition, int] | None = None
    ) -> AsyncGenerator[tuple[Partition, list[Record]], None]:
        """Yields each partition's records in order, up to `end` or to where it ends now."""
        end = await self.end_offsets(start) if end is None else end
        unfinished = {partition for partition, offset in start.items() if offset < end[partition]}
        if not unfinished:
            return
        self._consumer.assign(_theirs(unfinished))
        for partition in _theirs(unfinished):
            self._consumer.seek(partition, start[partition])
        try:
            deadline = time.monotonic() + FAILOVER_TIMEOUT
            while unfinished:
                with reaching(self._kafka):
                    runs, errors = await take_runs(self._consumer, unfinished, 0.5)
                    for error in errors.values():
                        raise error
                    for partition in _theirs(unfinished.difference(runs)):
                        # Retention may have deleted all that was left.
                        state = self._consumer._subscription._assigned_state(partition)
                        if state.has_valid_position and state.position >= end[partition]:
                            unfinished.remove(partition)
                    if not runs and time.monotonic() > deadline:
                        raise TimeoutError
                for partition, run in runs.items():
                    if run.end >= end[partition]:
                        unfinished.remove(partition)
                        self._consumer.pause(TopicPartition(*partition))
                        run.records = [r for r in run.records if r.offset < end[partition]]
                    if run.records:
                        yield partition, run.records
                    deadline = time.monotonic() + FAILOVER_TIMEOUT
        finally:
            self._consumer.unsubscribe()

    async def scan_topic(
        self, topic: str, since: int | None = None
    ) -> AsyncIterator[tuple[Partition, list[Record]]]:
        """All that the topic holds, or all from `since`, in milliseconds."""
        partitions = await self.partitions([topic])
        start = await (
            self.start_offsets(partitions) if since is None else self.offsets_at(partitions, since)
        )
        async for found in self.scan(start):
            yield found


def _theirs(partitions: Iterable[Partition]) -> list[TopicPartition]:
    return [TopicPartition(*partition) for partition in partitions]
