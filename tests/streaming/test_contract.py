"""What the real clients and the ones in memory must both do."""

import asyncio
from types import SimpleNamespace

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

from tests.support.memory_kafka import MemoryKafka
from upperhand.config import make_config
from upperhand.local.server import HOST, free_port
from upperhand.runtime.clock import milliseconds
from upperhand.runtime.errors import BadInput, Unreachable
from upperhand.streaming.admin import admin_client
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.publisher import RecordSet
from upperhand.streaming.runs import CREATE_TIME, LOG_APPEND_TIME, Partition
from upperhand.streaming.topics import add_partitions


class Real:
    """Real clients, and what an operator can do to their topics."""

    def __init__(self, config):
        self.clients = KafkaClients(config)

    async def delete(self, topic):
        async with admin_client(self.clients.config) as admin:
            await admin.delete_topics([topic])

    async def add_partitions(self, topic, total):
        await add_partitions(self.clients.config, topic, total)

    async def expire(self, topic):
        async with admin_client(self.clients.config) as admin:
            await admin.delete_records({TopicPartition(topic, 0): RecordsToDelete(-1)})


class InMemory:
    """The same for the stand-in."""

    def __init__(self, config):
        self.clients = MemoryKafka(config)
        self.clients.away = config.kafka.brokers == [NOWHERE]

    async def delete(self, topic):
        self.clients.delete(topic)

    async def add_partitions(self, topic, total):
        self.clients.add_partitions(topic, total)

    async def expire(self, topic):
        self.clients.expire(topic)


NOWHERE = f"{HOST}:{free_port()}"


@pytest.fixture
def real(kafka):
    return Real, kafka.address


@pytest.fixture
def in_memory():
    return InMemory, "127.0.0.1:9092"


@pytest.fixture
def make(request, prefix):
    backend, address = request.getfixturevalue(request.param)

    def make(broker=address, **settings):
        kafka = {"brokers": [broker], "partitions": 2}
        return backend(make_config({"prefix": prefix, "kafka": kafka, **settings}))

    return make


pytestmark = pytest.mark.parametrize(
    "make", ["in_memory", pytest.param("real", marks=pytest.mark.kafka)], indirect=True
)


@pytest.fixture
async def it(make):
    operator = make()
    clients = operator.clients
    await clients.ensure_topics()
    async with clients.reader() as reader, clients.publisher() as publisher:
        yield SimpleNamespace(
            operator=operator,
            clients=clients,
            topics=clients.config.topics,
            reader=reader,
            publisher=publisher,
        )


async def scanned(scan):
    return [record async for _, records in scan for record in records]


async def eventually(read, wanted):
    """A broker learns of a change to a topic a moment after the operator has been answered."""
    async with asyncio.timeout(60):
        while not wanted(found := await read()):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    return found


async def test_records_come_back_as_they_were_sent_with_the_brokers_time(it):
    topic, before = it.topics.rewards, milliseconds()
    record_set = RecordSet(topic, [b"a", None], [None, b"k"], [[("h", b"1")], []], spread=3)

    receipts = await it.publisher.publish([record_set, RecordSet(topic, [b"c"], spread=1)])

    records = await scanned(it.reader.scan_topic(topic))
    assert [(r.offset, r.key, r.value, list(r.headers)) for r in records] == [
        (0, None, b"a", [("h", b"1")]),
        (1, b"k", None, []),
        (2, None, b"c", []),
    ]
    assert receipts == {Partition(topic, 1): (2, records[-1].timestamp)}
    assert all(r.timestamp_type == LOG_APPEND_TIME and r.timestamp >= before for r in records)

    receipts = await it.publisher.publish([RecordSet(it.topics.log, [b"v"], [b"k"], spread=0)])
    [record] = await scanned(it.reader.scan_topic(it.topics.log))
    assert receipts == {Partition(it.topics.log, 0): (0, None)}
    assert record.timestamp_type == CREATE_TIME


async def test_offsets_bound_a_scan_and_follow_expiry(it):
    topic, reader = it.topics.rejected, it.reader
    [only] = await reader.partitions([topic])
    [first] = (await it.publisher.publish([RecordSet(topic, [b"0", b"1"])])).values()
    await asyncio.sleep(0.005)
    await it.publisher.publish_patiently([RecordSet(topic, [b"2", b"3"])])
    await it.publisher.flush()

    assert await reader.start_offsets([only]) == {only: 0}
    assert await reader.end_offsets([only]) == {only: 4}
    assert await reader.offsets_at([only], first.append_time + 1) == {only: 2}
    assert await reader.offsets_at([only], first.append_time + 10**7) == {only: 4}
    assert [r.value for r in await scanned(reader.scan({only: 1}, {only: 3}))] == [b"1", b"2"]
    later = await scanned(reader.scan_topic(topic, since=first.append_time + 1))
    assert [record.value for record in later] == [b"2", b"3"]

    await it.operator.expire(topic)

    assert await reader.start_offsets([only]) == {only: 4}
    assert await scanned(reader.scan({only: 0})) == []


async def test_a_topic_keeps_its_id_as_it_grows_and_loses_it_when_recreated(it):
    topic, other, reader = it.topics.requests, it.topics.rewards, it.reader
    names = [topic, other, f"{topic}-missing"]
    first = await reader.topic_ids(names)
    assert first.keys() == {topic, other}
    assert len(set(first.values()) - {""}) == 2

    await it.operator.add_partitions(topic, 3)
    partitions = await eventually(lambda: reader.partitions([topic]), lambda found: found[2:])
    assert await reader.end_offsets(partitions) == {Partition(topic, n): 0 for n in range(3)}
    assert await reader.topic_ids(names) == first

    await it.operator.delete(topic)
    await eventually(lambda: reader.topic_ids(names), lambda found: topic not in found)
    assert await reader.partitions([topic]) == []
    await it.clients.ensure_topics()

    second = await reader.topic_ids(names)
    assert second[topic] != first[topic]
    assert second[other] == first[other]


async def test_ids_can_be_asked_for_during_a_scan(it):
    topic = it.topics.rejected
    await it.publisher.publish([RecordSet(topic, [b"x"] * 1200)])
    count = 0

    async for _, records in it.reader.scan_topic(topic):
        assert await it.reader.topic_ids([it.topics.control])
        count += len(records)

    assert count == 1200


async def test_the_clock_tells_the_time_that_the_broker_stamps(it):
    async with it.clients.clock() as clock:
        before = clock()
        [receipt] = (await it.publisher.publish([RecordSet(it.topics.rejected, [b"x"])])).values()
        await clock.sync()

        assert before - 2 <= receipt.append_time <= clock() + 10_000
        [probe] = await scanned(it.reader.scan_topic(it.topics.models))
        assert probe.timestamp_type == LOG_APPEND_TIME
        assert probe.timestamp <= before


async def test_a_mapped_topic_that_is_missing_is_named(make):
    source = {"topic": "absent", "kind": "reward", "experiment": "e"}
    experiments = {"e": {"arms": ["a"], "count_on": "selection"}}

    with pytest.raises(BadInput, match="no topic absent"):
        await make(inputs=[source], experiments=experiments).clients.ensure_topics()


async def test_no_client_can_be_entered_while_kafka_is_away(make):
    clients = make(NOWHERE).clients

    for client in (clients.reader(), clients.publisher(), clients.clock()):
        with pytest.raises(Unreachable):
            await client.__aenter__()
    with pytest.raises(Unreachable):
        await clients.ensure_topics()
