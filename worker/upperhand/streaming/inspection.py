"""What the brokers say of themselves, of the topics, and of this account. It changes nothing."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    GroupAuthorizationFailedError,
    GroupCoordinatorNotAvailableError,
)

from upperhand.config import Config
from upperhand.streaming.connection import refusal
from upperhand.streaming.metadata import describe_topics
from upperhand.streaming.topics import admin_client, create_topics, plan_topics


@dataclass(frozen=True)
class TopicFacts:
    partitions: int
    replicas: int
    denied: set[str]
    settings: dict[str, str] | None
    """None if the account may not see them."""


@dataclass
class KafkaFacts:
    brokers: dict[str, str | None]
    """Each address that the cluster advertises, and why it refuses us, if it does."""
    topics: dict[str, TopicFacts] = field(default_factory=dict)
    hidden_topics: list[str] = field(default_factory=list)
    """The account may not even learn whether these exist."""
    to_create: dict[str, int] = field(default_factory=dict)
    """Upperhand's own topics that are missing, and their partitions."""
    not_creatable: dict[str, str] = field(default_factory=dict)
    denied_groups: list[str] = field(default_factory=list)


async def inspect_kafka(config: Config) -> KafkaFacts:
    """Of a cluster with a broker that refuses us, only `brokers` is filled in."""
    async with admin_client(config) as admin:
        advertised = {
            f"{b.host}:{b.port}": (b.host, b.port) for b in admin._client.cluster.brokers()
        }
        causes = await asyncio.gather(*(refusal(config.kafka, *at) for at in advertised.values()))
        facts = KafkaFacts(dict(zip(advertised, causes, strict=True)))
        if any(causes):
            return facts

        names = list(dict.fromkeys([*config.topics, *config.input_topics]))
        found = await describe_topics(admin._client, names)
        existing = [name for name in names if found[name].partitions]
        settings = await _settings(admin, existing)
        for name in existing:
            topic = found[name]
            facts.topics[name] = TopicFacts(
                topic.partitions, topic.replicas, set(topic.denied), settings.get(name)
            )
        facts.hidden_topics = [name for name in names if found[name].hidden]
        if missing := [
            name for name in config.topics if name not in existing + facts.hidden_topics
        ]:
            facts.to_create = await plan_topics(admin, config, missing, existing)
            facts.not_creatable = await create_topics(
                admin, config, facts.to_create, validate_only=True
            )
        groups = (f"{config.prefix}.{role}" for role in ("selector", "trainer"))
        facts.denied_groups = [group for group in groups if await _is_denied(admin, group)]
        return facts


async def _settings(admin: AIOKafkaAdminClient, topics: Collection[str]) -> dict[str, Any]:
    wanted = [ConfigResource(ConfigResourceType.TOPIC, topic) for topic in topics]
    return {
        topic: {key: value for key, value, *_ in entries}
        for response in await admin.describe_configs(wanted)
        for code, _, _, topic, entries in response.resources
        if not code
    }


async def _is_denied(admin: AIOKafkaAdminClient, group: str) -> bool:
    try:
        await admin.find_coordinator(group)
    except GroupAuthorizationFailedError:
        return True
    except GroupCoordinatorNotAvailableError:
        pass  # Allowed: a new cluster has no coordinator until it is first asked for one.
    return False
