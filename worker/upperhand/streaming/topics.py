"""The topics that Upperhand owns, and their creation."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.errors import TopicAlreadyExistsError, for_code

from upperhand.config import Config
from upperhand.errors import BadInput, Unreachable
from upperhand.streaming.connection import REQUEST_TIMEOUT, bootstrap, client_settings, reaching

BROKERS_DEFAULT = -1


def topic_settings(config: Config) -> dict[str, dict[str, str]]:
    topics = config.topics
    expiring = {
        "cleanup.policy": "delete",
        "retention.ms": str(int(config.retention * 1000)),
        "message.timestamp.type": "LogAppendTime",
    }
    # The lag bounds how long a deleted record, such as an erased model, stays on the broker.
    compacted = {"cleanup.policy": "compact", "max.compaction.lag.ms": str(24 * 3600 * 1000)}
    kept = {topics.control, topics.log, topics.models}
    return {topic: compacted if topic in kept else expiring for topic in topics}


@asynccontextmanager
async def admin_client(config: Config) -> AsyncIterator[AIOKafkaAdminClient]:
    admin = AIOKafkaAdminClient(**client_settings(config.kafka))
    try:
        await bootstrap(config.kafka, admin.start())
        with reaching(config.kafka):
            yield admin
    finally:
        await admin.close()


async def ensure_topics(config: Config) -> None:
    """Creates the missing ones. An account that finds them all needs no right to create."""
    async with admin_client(config) as admin:
        existing = set(await admin.list_topics())
        for index, source in enumerate(config.inputs):
            if source.topic not in existing:
                raise BadInput(f"inputs.{index}.topic: Kafka has no topic {source.topic}")
        if missing := [topic for topic in config.topics if topic not in existing]:
            await _create(admin, config, missing, existing)


async def add_partitions(config: Config, topic: str, count: int) -> None:
    async with admin_client(config) as admin:
        await admin.create_partitions({topic: NewPartitions(count)})


async def _create(
    admin: AIOKafkaAdminClient, config: Config, missing: list[str], existing: set[str]
) -> None:
    topics, settings = config.topics, topic_settings(config)
    counts = dict.fromkeys(topics, config.kafka.partitions)
    counts |= {topics.control: 1, topics.models: 1, topics.rejected: 1}
    if topics.outcomes in existing:
        # Faust pairs each partition of a table's changelog with one of its source.
        [outcomes] = await admin.describe_topics([topics.outcomes])
        counts[topics.log] = len(outcomes["partitions"])

    wanted = [NewTopic(topic, counts[topic], 1, topic_configs=settings[topic]) for topic in missing]
    for topic in wanted:
        topic.replication_factor = BROKERS_DEFAULT  # which the constructor refuses
    for name, code, *detail in (await admin.create_topics(wanted)).topic_errors:
        if code and for_code(code) is not TopicAlreadyExistsError:
            cause = (detail and detail[0]) or for_code(code).__name__
            raise Unreachable(f"cannot create the topic {name}: {cause}; create it beforehand")

    async with asyncio.timeout(REQUEST_TIMEOUT):
        while not set(missing) <= set(await admin.list_topics()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
