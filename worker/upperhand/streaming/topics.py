"""Creates the topics that Upperhand owns, and mends their settings."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import dataclass

from aiokafka.admin import NewPartitions

from upperhand.config import Config
from upperhand.runtime.errors import BadInput, Unreachable
from upperhand.streaming.admin import BROKERS_DEFAULT, Admin, admin_client
from upperhand.streaming.connection import FAILOVER_TIMEOUT
from upperhand.streaming.metadata import TopicMetadata
from upperhand.streaming.topic_settings import (
    COMPRESSION,
    SAFE_REPLICAS,
    Flaw,
    Settings,
    flaws,
    partition_counts,
    topic_settings,
)

_POLL_EVERY = 0.05

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """The topics that are missing, as they would be created."""

    topics: dict[str, tuple[int, Settings]]
    """The number of partitions and the settings of each."""
    replicas: int = BROKERS_DEFAULT


async def ensure_topics(config: Config, window: float | None = None) -> None:
    """Creates those that are missing, and mends what the account may see and change.

    `window` is the longest window in seconds, if that may not be the file's.
    """
    async with admin_client(config) as admin:
        found = await admin.metadata([*config.topics, *config.input_topics])
        for index, source in enumerate(config.inputs):
            if not found[source.topic].partitions:
                raise BadInput(f"inputs.{index}.topic: Kafka has no topic {source.topic}")
        plan = await plan_topics(admin, config, found, window)
        for name, cause in (await create_topics(admin, plan)).items():
            raise Unreachable(
                f"cannot create the topic {name}: {cause}; `upperhand doctor` says how to create it"
            )
        async with asyncio.timeout(FAILOVER_TIMEOUT):
            while not all(found[name].partitions for name in config.topics):
                await asyncio.sleep(_POLL_EVERY)
                found = await admin.metadata(config.topics)
        await _mend(admin, config, found, window)


async def create_input_topics(config: Config) -> None:
    """On a developer's own broker, which lacks the existing topics that `[[inputs]]` names."""
    topics = dict.fromkeys((source.topic for source in config.inputs), config.kafka.partitions)
    async with admin_client(config) as admin, asyncio.timeout(FAILOVER_TIMEOUT):
        plan = Plan({name: (count, {}) for name, count in topics.items()})
        for name, cause in (await create_topics(admin, plan)).items():
            raise Unreachable(f"cannot create the topic {name}: {cause}")
        while not all(found.partitions for found in (await admin.metadata([*topics])).values()):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_EVERY)


async def add_partitions(config: Config, topic: str, count: int) -> None:
    async with admin_client(config) as admin:
        await admin.create_partitions({topic: NewPartitions(count)})


async def plan_topics(
    admin: Admin, config: Config, found: Mapping[str, TopicMetadata], window: float | None = None
) -> Plan:
    topics, counts = config.topics, partition_counts(config)
    if not (missing := [name for name in topics if not found[name].partitions]):
        return Plan({})
    # Faust pairs each partition of a table's changelog with one of its source.
    counts[topics.log] = found[topics.outcomes].partitions or counts[topics.log]
    # Kafka's own default is one replica, however many brokers there are.
    replicas = min(len(admin.brokers()), SAFE_REPLICAS)
    default = await admin.default_replicas() or min(replicas, SAFE_REPLICAS - 1)
    return Plan(
        {name: (counts[name], topic_settings(config, name, replicas, window)) for name in missing},
        replicas if default < replicas else BROKERS_DEFAULT,
    )


async def create_topics(admin: Admin, plan: Plan, validate_only: bool = False) -> dict[str, str]:
    """Returns the cause for each topic that the brokers refuse."""
    refused = await admin.create(plan.topics, plan.replicas, validate_only) if plan.topics else {}
    # A provider may keep the choice of compression to itself, and the service can do without.
    plain = {
        name: (count, {key: value for key, value in settings.items() if key != COMPRESSION})
        for name, (count, settings) in plan.topics.items()
        if name in refused
    }
    return await admin.create(plain, plan.replicas, validate_only) if plain else {}


async def _mend(
    admin: Admin, config: Config, found: Mapping[str, TopicMetadata], window: float | None
) -> None:
    async def find_flaws() -> dict[str, list[Flaw]]:
        return {
            name: own
            for name, settings in (await admin.settings(config.topics)).items()
            if (own := list(flaws(config, name, settings, found[name].replicas, window)))
        }

    if not (flawed := await find_flaws()):
        return
    refused = await admin.alter({name: {f.key: f.value for f in flawed[name]} for name in flawed})
    for name, own in flawed.items():
        for flaw in own:
            change = f"{flaw.key}={flaw.value}"
            if name not in refused:
                log.info("set %s on %s: %s", change, name, flaw.text)
                continue
            text = f"{name}: {flaw.text}; set {change} on it (Kafka refused: {refused[name]})"
            if flaw.level == "fatal":
                raise BadInput(text)
            log.warning("%s", text)
    # The brokers take up a change a moment after they have confirmed it.
    for _ in range(100):
        if (await find_flaws()).keys() <= refused.keys():
            return
        await asyncio.sleep(_POLL_EVERY)
