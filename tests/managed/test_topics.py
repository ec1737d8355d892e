"""How the service's own topics are made and mended, on a broker that would create any by itself."""

import asyncio
import json
import uuid

import pytest
from confluent_kafka import Producer

from tests.support import eventually
from tests.trainer.rig import until
from upperhand.config import make_config
from upperhand.runtime.errors import BadInput
from upperhand.streaming import topics
from upperhand.streaming.app import WholeFetchApp
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.publisher import RecordSet

DAY = 86_400_000
AS_RELEASED = {
    "cleanup.policy": "compact",
    "min.compaction.lag.ms": "3600000",
    "max.compaction.lag.ms": "86400000",
}


@pytest.fixture
def make(broker, ways, prefix):
    def make(window="10m", limited=False, **settings):
        kafka = {"brokers": [broker.address]}
        if limited:
            kafka = ways["PLAIN"] | {"sasl_username": "limited"}
        experiments = {"e": {"arms": ["a"], "count_on": "selection", "window": window}}
        values = {"prefix": prefix, "kafka": kafka | {"partitions": 1}, "experiments": experiments}
        return KafkaClients(make_config(values | settings))

    return make


def days_kept(operator, clients):
    names = clients.config.topics._asdict()
    wanted = "requests", "selections", "outcomes", "rejected"
    return [int(operator.settings(names[name])["retention.ms"]) / DAY for name in wanted]


def allow(operator, prefix, *operations):
    operator.allow("topic", prefix, operations)
    operator.create(f"{prefix}.marker")  # The broker takes up changes in order.


async def test_each_topic_is_kept_as_long_as_it_is_needed_and_never_shortened(make, operator):
    await (clients := make()).ensure_topics()
    assert days_kept(operator, clients) == [7, 90, 90, 7]

    await make(window="40d", retention="1d").ensure_topics()
    assert days_kept(operator, clients) == [121, 121, 90, 7]

    await make(retention="200d").ensure_topics()
    assert days_kept(operator, clients) == [121, 200, 90, 7]

    await clients.ensure_topics(window=100 * 86400)
    assert days_kept(operator, clients) == [301, 301, 90, 7]


async def test_a_control_topic_that_another_client_created_is_mended(make, operator):
    clients = make()
    operator.create(control := clients.config.topics.control, **{"segment.bytes": "50000000"})

    await clients.ensure_topics()

    wanted = AS_RELEASED | {"message.timestamp.type": "LogAppendTime", "segment.bytes": "50000000"}
    assert wanted.items() <= operator.settings(control).items()


async def test_a_control_topic_that_expires_and_cannot_be_mended_is_refused(make, operator, prefix):
    operator.create(f"{prefix}.control")
    allow(operator, prefix, "read", "write", "create", "describe_configs")

    with pytest.raises(BadInput, match=r"control: its records expire.*cleanup\.policy=compact"):
        await make(limited=True).ensure_topics()


@pytest.mark.parametrize("more", [[], ["describe_configs"]])
async def test_an_account_that_may_not_alter_topics_starts(more, make, operator, prefix, caplog):
    for name in "control", "models":
        operator.create(f"{prefix}.{name}", **AS_RELEASED)
    allow(operator, prefix, "read", "write", "create", *more)
    clients = make(limited=True)

    await clients.ensure_topics()

    async with clients.clock() as clock:
        assert clock() > 0
    assert caplog.text.count("set message.timestamp.type=LogAppendTime") == 2 * len(more)


async def test_topics_are_made_though_their_compression_is_refused(make, operator, monkeypatch):
    usual = topics.topic_settings
    refused = {"compression.type": "forbidden"}
    monkeypatch.setattr(topics, "topic_settings", lambda *given: usual(*given) | refused)

    await (clients := make()).ensure_topics()

    assert days_kept(operator, clients) == [7, 90, 90, 7]


async def test_no_client_brings_a_deleted_topic_back(make, operator, caplog):
    await (clients := make()).ensure_topics()
    own = clients.config.topics

    async def ignore(fetch):
        pass

    app = WholeFetchApp(clients.config, "selector", [own.requests, own.control], ignore)
    async with clients.reader() as reader, clients.publisher() as publisher:
        await publisher.publish([RecordSet(own.control, [b"v"], [b"k"])])
        partitions = await reader.partitions([own.control])
        work = [asyncio.create_task(app.run())]
        await until(app.lag)

        operator.delete(own.control)
        work.append(asyncio.create_task(reader.end_offsets(partitions)))
        work.append(
            asyncio.create_task(publisher.publish([RecordSet(own.control, [b"v"], [b"k"])]))
        )

        await until(lambda: f"the topic {own.control}: it does not exist" in caplog.text)
        assert own.control not in operator.topics()
        for task in work:
            task.cancel()
        await asyncio.gather(*work, return_exceptions=True)


def on_disk(broker, topic):
    try:
        return b"".join(file.read_bytes() for file in broker.folder.glob(f"data/{topic}-0/*.log"))
    except FileNotFoundError:  # The cleaner has replaced a segment meanwhile.
        return on_disk(broker, topic)


async def test_what_we_publish_and_what_others_send_us_is_compressed(make, broker):
    await (clients := make()).ensure_topics()
    own = clients.config.topics
    rows = [{"experiment": "banner", "id": uuid.uuid4().hex, "arm": "a"} for _ in range(500)]
    values = [json.dumps(row).encode() for row in rows]

    async with clients.publisher() as publisher:
        await publisher.publish([RecordSet(own.selections, values)])
    producer = Producer({"bootstrap.servers": broker.address, "linger.ms": 1000, "log_level": 0})
    for value in values:
        producer.produce(own.rewards, value)
    assert producer.flush(60) == 0

    for topic in own.selections, own.rewards:
        assert 0 < len(on_disk(broker, topic)) < sum(map(len, values)) / 2


async def test_a_deleted_model_leaves_the_disk_though_only_the_clock_writes(make, broker, operator):
    await (clients := make()).ensure_topics()
    models = clients.config.topics.models
    operator.set(models, {"min.compaction.lag.ms": "0", "max.compaction.lag.ms": "300"})
    async with clients.publisher() as publisher:
        await publisher.publish([RecordSet.keyed(models, b"blob/0", [b"an erased user", None])])
    await asyncio.sleep(1)  # Five rounds of the cleaner, which leaves the newest segment alone.
    assert b"an erased user" in on_disk(broker, models)

    async with clients.clock():
        eventually(lambda: b"an erased user" not in on_disk(broker, models))
