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
    TopicAuthorizationFailedError,
)
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v5
from aiokafka.protocol.types import Array, Boolean, Int16, Int32, Schema, String

from upperhand.config import Config
from upperhand.streaming.connection import refusal
from upperhand.streaming.topics import admin_client, create_topics, plan_topics

_OPERATION_BITS = {"Read": 3, "Write": 4}
_TEXT = String("utf-8")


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
        answers = (await admin._send_request(_Metadata(names))).to_object()["topics"]
        by_name = {answer["topic"]: answer for answer in answers}
        existing = [name for name in names if by_name[name]["partitions"]]
        settings = await _settings(admin, existing)
        facts.topics = {name: _facts(by_name[name], settings.get(name)) for name in existing}
        hidden = TopicAuthorizationFailedError.errno
        facts.hidden_topics = [name for name in names if by_name[name]["error_code"] == hidden]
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


def _facts(answer: dict[str, Any], settings: dict[str, str] | None) -> TopicFacts:
    # A broker that does not know says nothing, or sets only the sign bit.
    allowed = answer.get("operations", -1)
    denied = {name for name, bit in _OPERATION_BITS.items() if not allowed >> bit & 1}
    replicas = min(len(partition["replicas"]) for partition in answer["partitions"])
    return TopicFacts(
        len(answer["partitions"]), replicas, denied if allowed > 0 else set(), settings
    )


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


# aiokafka stops short of version 8 of the Metadata call, which adds what the account may do.


class _MetadataResponseV8(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 8
    _BROKER = ("node_id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT)
    _PARTITION = (
        ("error_code", Int16),
        *((name, Int32) for name in ("partition", "leader", "leader_epoch")),
        *((name, Array(Int32)) for name in ("replicas", "isr", "offline_replicas")),
    )
    _TOPIC = (
        ("error_code", Int16),
        ("topic", _TEXT),
        ("is_internal", Boolean),
        ("partitions", Array(*_PARTITION)),
        ("operations", Int32),
    )
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", Array(*_BROKER)),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        ("topics", Array(*_TOPIC)),
        ("cluster_operations", Int32),
    )


class _MetadataRequestV8(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 3, 8, _MetadataResponseV8
    SCHEMA = Schema(
        ("topics", Array(_TEXT)),
        *((name, Boolean) for name in ("create", "cluster_operations", "topic_operations")),
    )


class _Metadata(Request[MetadataRequest_v5 | _MetadataRequestV8]):  # type: ignore[misc]
    API_KEY = 3

    def __init__(self, topics: list[str]) -> None:
        self._topics = topics

    def build(self, version: Any) -> Any:
        operations = (False, True) if version is _MetadataRequestV8 else ()
        return version(self._topics, False, *operations)
