"""The topics that Upperhand owns, and their creation."""

import asyncio
from collections.abc import AsyncIterator, Container
from contextlib import asynccontextmanager

from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.errors import TopicAlreadyExistsError, for_code

from upperhand.config import Config
from upperhand.runtime.errors import BadInput, Unreachable
from upperhand.streaming.connection import REQUEST_TIMEOUT, bootstrap, client_settings, reaching

BROKERS_DEFAULT = -1


def topic_settings(config: Config) -> dict[str, dict[str, str]]:
    topics = config.topics
    expiring = {
        "cleanup.policy": "delete",
        "retention.ms": str(int(config.retention * 1000)),
        "message.timestamp.type": "LogAppendTime",
    }
    compacted = {
        "cleanup.policy": "compact",
        # A command that is reading the log must still find the segments that are merged meanwhile.
        "min.compaction.lag.ms": str(3600 * 1000),
        # Bounds how long a deleted record, such as an erased model, stays on the broker.
        "max.compaction.lag.ms": str(24 * 3600 * 1000),
    }
    stamped = compacted | {"message.timestamp.type": "LogAppendTime"}
    kept = {topics.control: stamped, topics.log: compacted, topics.models: stamped}
    return {topic: kept.get(topic, expiring) for topic in topics}


def partition_counts(config: Config) -> dict[str, int]:
    topics = config.topics
    single = {topics.control: 1, topics.models: 1, topics.rejected: 1}
    return dict.fromkeys(topics, config.kafka.partitions) | single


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


async def plan_topics(
    admin: AIOKafkaAdminClient, config: Config, missing: list[str], existing: Container[str]
) -> dict[str, int]:
    """The number of partitions for each missing topic."""
    topics, counts = config.topics, partition_counts(config)
    if topics.outcomes in existing:
        # Faust pairs each partition of a table's changelog with one of its source.
        [outcomes] = await admin.describe_topics([topics.outcomes])
        counts[topics.log] = len(outcomes["partitions"])
    return {topic: counts[topic] for topic in missing}


async def create_topics(
    admin: AIOKafkaAdminClient, config: Config, plan: dict[str, int], validate_only: bool = False
) -> dict[str, str]:
    """Returns the cause for each topic that the brokers refuse."""
    settings = topic_settings(config)
    wanted = [
        NewTopic(name, count, 1, topic_configs=settings[name]) for name, count in plan.items()
    ]
    for topic in wanted:
        topic.replication_factor = BROKERS_DEFAULT  # which the constructor refuses
    answer = await admin.create_topics(wanted, validate_only=validate_only)
    return {
        name: ((detail and detail[0]) or for_code(code).__name__).rstrip(".")
        for name, code, *detail in answer.topic_errors
        if code and for_code(code) is not TopicAlreadyExistsError
    }


async def _create(
    admin: AIOKafkaAdminClient, config: Config, missing: list[str], existing: set[str]
) -> None:
    plan = await plan_topics(admin, config, missing, existing)
    for name, cause in (await create_topics(admin, config, plan)).items():
        raise Unreachable(
            f"cannot create the topic {name}: {cause}; `upperhand doctor` says how to create it"
        )

    async with asyncio.timeout(REQUEST_TIMEOUT):
        while not set(missing) <= set(await admin.list_topics()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
