"""One input topic that is hard or impossible to read, beside one that is sound."""

import asyncio
import contextlib
import struct

import pytest
from confluent_kafka import Producer

from tests.support import eventually
from tests.trainer.rig import until
from upperhand.config import make_config
from upperhand.runtime.health import health
from upperhand.streaming.app import WholeFetchApp
from upperhand.streaming.reader import Reader

_BATCH_HEADER = struct.Struct(">8xi9xh34xi")
_IS_CONTROL = 0x20


@pytest.fixture
def send(broker):
    producer = Producer({"bootstrap.servers": broker.address, "linger.ms": 0, "log_level": 0})

    def send(topic, value):
        producer.produce(topic, value, b"key")
        assert producer.flush(60) == 0

    return send


@contextlib.asynccontextmanager
async def reading(config, *topics):
    values = []

    async def handle(fetch):
        values.extend(record.value for run in fetch.runs.values() for record in run.records)

    running = asyncio.create_task(WholeFetchApp(config, "selector", topics, handle).run())
    try:
        yield values
    finally:
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)


def has_an_empty_marker(broker, topic):
    with contextlib.suppress(FileNotFoundError):
        for file in broker.folder.glob(f"data/{topic}-0/*.log"):
            data, at = file.read_bytes(), 0
            while at + _BATCH_HEADER.size <= len(data):
                size, attributes, records = _BATCH_HEADER.unpack_from(data, at)
                if attributes & _IS_CONTROL and not records:
                    return True
                at += 12 + size
    return False


async def test_an_empty_transaction_marker_is_read_past(broker, operator, prefix, send):
    eager = {"delete.retention.ms": "0", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    operator.create(topic := f"{prefix}.orders", **{"cleanup.policy": "compact"} | eager)
    settings = {"bootstrap.servers": broker.address, "transactional.id": prefix, "log_level": 0}
    first = Producer(settings)
    first.init_transactions()
    first.begin_transaction()
    first.produce(topic, b"aborted", b"key")
    first.flush()
    # Its successor aborts the transaction. Compaction keeps that marker, but not its record.
    Producer(settings).init_transactions()
    eventually(lambda: send(topic, b"later") or has_an_empty_marker(broker, topic), 30)
    send(topic, b"last")
    config = make_config({"prefix": prefix, "kafka": {"brokers": [broker.address]}})

    async with reading(config, topic) as values:
        await until(lambda: b"last" in values, 20)
    async with Reader(config) as reader:
        runs = [records async for _, records in reader.scan_topic(topic)]
    assert runs[-1][-1].value == b"last"


async def test_a_topic_that_may_not_be_read_is_named_and_stops_no_other(
    operator, ways, prefix, send, caplog
):
    sound, closed = f"{prefix}.sound", f"{prefix}.closed"
    operator.allow("group", prefix, ["read"])
    operator.allow("topic", prefix, ["describe"])
    operator.allow("topic", sound, ["read"], "literal")
    for topic in closed, sound:
        operator.create(topic)
        send(topic, topic.encode())
    config = make_config({"prefix": prefix, "kafka": ways["PLAIN"] | {"sasl_username": "limited"}})

    async with reading(config, sound, closed) as values:
        await until(lambda: any(closed in cause for cause in health.unready()), 20)
        send(sound, b"second")
        await until(lambda: values == [sound.encode(), b"second"], 20)

        operator.allow("topic", closed, ["read"], "literal")
        await until(lambda: closed.encode() in values and closed not in str(health.unready()), 20)

    assert caplog.text.count(f"waiting for the topic {closed}: partition 0 cannot be read") == 1
    assert "TopicAuthorizationFailed" in caplog.text


async def test_a_damaged_batch_is_named_and_stops_no_other_topic(broker, operator, prefix, send):
    sound, damaged = f"{prefix}.sound", f"{prefix}.damaged"
    for topic in sound, damaged:
        operator.create(topic)
        send(topic, b"first")
    [segment] = broker.folder.glob(f"data/{damaged}-0/*.log")
    with segment.open("r+b") as file:
        file.seek(segment.read_bytes().index(b"first"))
        file.write(b"worst")
    config = make_config({"prefix": prefix, "kafka": {"brokers": [broker.address]}})

    async with reading(config, sound, damaged) as values:
        await until(lambda: "the batch at offset 0 is damaged" in str(health.unready()), 20)
        send(sound, b"second")
        await until(lambda: values == [b"first", b"second"], 20)
