"""Kafka in memory, in place of `KafkaClients`. One set of contract tests runs against both."""

import asyncio
import itertools
import random
import uuid
from dataclasses import dataclass, field

from upperhand.runtime.clock import milliseconds
from upperhand.runtime.errors import BadInput, Unreachable
from upperhand.streaming.broker_clock import BrokerClock
from upperhand.streaming.publisher import Publisher, Receipt
from upperhand.streaming.reader import Reader
from upperhand.streaming.runs import CREATE_TIME, LOG_APPEND_TIME, Partition, Run
from upperhand.streaming.topic_settings import partition_counts, topic_settings


@dataclass(frozen=True, slots=True)
class MemoryRecord:
    """A record as a reader sees it."""

    offset: int
    timestamp: int
    timestamp_type: int
    key: bytes | None
    value: bytes | None
    headers: tuple


@dataclass
class MemoryPartition:
    """The records from offset `start` up to `end`. Compaction leaves gaps between them."""

    start: int = 0
    end: int = 0
    records: list[MemoryRecord] = field(default_factory=list)


@dataclass
class MemoryTopic:
    """One life of a topic: a topic that is made again under its name has another id."""

    partitions: list[MemoryPartition]
    timestamp_type: int
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


class MemoryKafka:
    """`clock` is the broker's. Topics are named in full, and exist once something has made them.

    While `away` is true, every call of a client raises `Unreachable`. A scan yields at most
    `scan_size` records at a time.
    """

    def __init__(self, config, clock=milliseconds):
        self.config, self.now = config, clock
        self.topics = {}
        self.away = False
        self.scan_size = 500

    # What `KafkaClients` has.

    def reader(self, *, committed_only=True):
        return MemoryReader(self)

    def publisher(self, compression="gzip"):
        return MemoryPublisher(self)

    def clock(self):
        return BrokerClock(self, monotonic=self.now, wall=self.now)

    async def ensure_topics(self, window=None):
        await self.answer()
        for index, source in enumerate(self.config.inputs):
            if source.topic not in self.topics:
                raise BadInput(f"inputs.{index}.topic: Kafka has no topic {source.topic}")
        for name, count in partition_counts(self.config).items():
            if name not in self.topics:
                settings = topic_settings(self.config, name)
                stamped = settings.get("message.timestamp.type") == "LogAppendTime"
                self.create(name, count, LOG_APPEND_TIME if stamped else CREATE_TIME)

    # What a test can do to it.

    def create(self, topic, partitions=1, timestamp_type=CREATE_TIME):
        self.topics[topic] = MemoryTopic([], timestamp_type)
        self.add_partitions(topic, partitions)

    def delete(self, topic):
        del self.topics[topic]

    def recreate(self, topic):
        """Leaves it empty, with a new id."""
        old = self.topics[topic]
        self.create(topic, len(old.partitions), old.timestamp_type)

    def add_partitions(self, topic, total):
        partitions = self.topics[topic].partitions
        partitions += [MemoryPartition() for _ in range(total - len(partitions))]

    def append(
        self,
        topic,
        value,
        *,
        partition=0,
        key=None,
        headers=(),
        timestamp=None,
        timestamp_type=None,
    ):
        """Returns the record. Its time is now, and its timestamp type the topic's, unless given."""
        log = self.log(Partition(topic, partition))
        record = MemoryRecord(
            offset=log.end,
            timestamp=self.now() if timestamp is None else timestamp,
            timestamp_type=(
                self.topics[topic].timestamp_type if timestamp_type is None else timestamp_type
            ),
            key=key,
            value=value,
            headers=tuple(headers),
        )
        log.records.append(record)
        log.end += 1
        return record

    def records(self, topic):
        """Partition by partition, each in order."""
        return [record for log in self.topics[topic].partitions for record in log.records]

    def run(self, partition, start, end=None):
        """What a fetch of those offsets would hand to an agent."""
        log = self.log(partition)
        start, end = max(start, log.start), log.end if end is None else end
        return Run(start, max(start, end), [r for r in log.records if start <= r.offset < end])

    def expire(self, topic, before=None):
        """Deletes as retention does: all records, or the first ones older than `before`."""
        for log in self.topics[topic].partitions:
            log.records = list(
                itertools.dropwhile(lambda r: before is None or r.timestamp < before, log.records)
            )
            log.start = log.records[0].offset if log.records else log.end

    def compact(self, topic):
        """Keeps the latest record of each key, unless that deletes the key."""
        for log in self.topics[topic].partitions:
            latest = {record.key: record for record in log.records}
            log.records = [r for r in log.records if latest[r.key] is r and r.value is not None]

    # What its clients use.

    async def answer(self):
        """Lets other tasks run, as any call over the network does."""
        await asyncio.sleep(0)
        if self.away:
            raise Unreachable("cannot use Kafka in memory: no answer")

    def log(self, partition):
        try:
            return self.topics[partition[0]].partitions[partition[1]]
        except LookupError:
            raise Unreachable(f"cannot use Kafka in memory: it has no {partition}") from None


class _MemoryClient:
    """Replaces the connection of a real client, whose other methods it inherits."""

    async def __aenter__(self):
        await self._memory.answer()
        return self

    async def __aexit__(self, *_):
        pass


class MemoryReader(_MemoryClient, Reader):
    """A `Reader` of a `MemoryKafka`."""

    def __init__(self, memory):
        self._memory, self._scanning = memory, False

    async def _existing(self, names):
        await self._memory.answer()
        return {name: self._memory.topics[name] for name in names if name in self._memory.topics}

    async def _logs(self, partitions):
        await self._memory.answer()
        return {Partition(*partition): self._memory.log(partition) for partition in partitions}

    async def partitions(self, topics):
        found = await self._existing(topics)
        return [Partition(name, n) for name in found for n in range(len(found[name].partitions))]

    async def topic_ids(self, topics):
        return {name: topic.id for name, topic in (await self._existing(topics)).items()}

    async def start_offsets(self, partitions):
        return {key: log.start for key, log in (await self._logs(partitions)).items()}

    async def end_offsets(self, partitions):
        return {key: log.end for key, log in (await self._logs(partitions)).items()}

    async def offsets_at(self, partitions, milliseconds):
        return {
            key: next((r.offset for r in log.records if r.timestamp >= milliseconds), log.end)
            for key, log in (await self._logs(partitions)).items()
        }

    async def scan(self, start, end=None):
        end = await self.end_offsets(start) if end is None else end
        assert not self._scanning, "a reader does one scan at a time"
        self._scanning = True
        try:
            size = self._memory.scan_size
            # A real scan promises no order between partitions, so this one takes turns.
            unfinished = {key: offset for key, offset in start.items() if offset < end[key]}
            while unfinished:
                for key, offset in list(unfinished.items()):
                    await self._memory.answer()
                    del unfinished[key]
                    records = self._memory.run(key, offset, end[key]).records
                    if len(records) > size:
                        unfinished[key] = records[size].offset
                    if records:
                        yield key, records[:size]
        finally:
            self._scanning = False


class MemoryPublisher(_MemoryClient, Publisher):
    """A `Publisher` to a `MemoryKafka`."""

    RETRY_AFTER = 0.005

    def __init__(self, memory):
        super().__init__(memory.config)
        self._memory, self._random = memory, random.Random(0)

    async def publish(self, record_sets):
        memory, receipts = self._memory, {}
        await memory.answer()
        for record_set in record_sets:
            memory.log((record_set.topic, 0))
            spread = (
                self._random.getrandbits(16) if record_set.spread is None else record_set.spread
            )
            number = spread % len(memory.topics[record_set.topic].partitions)
            keys = record_set.keys or itertools.repeat(None)
            headers = record_set.headers or itertools.repeat(())
            for value, key, own in zip(record_set.values, keys, headers, strict=False):
                record = memory.append(
                    record_set.topic, value, partition=number, key=key, headers=own
                )
                stamp = record.timestamp if record.timestamp_type == LOG_APPEND_TIME else None
                receipts[Partition(record_set.topic, number)] = Receipt(record.offset, stamp)
        return receipts
