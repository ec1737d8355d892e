"""What the brokers say of themselves, of the topics, and of this account. It changes nothing."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass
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
from upperhand.streaming.topics import admin_client

_OPERATION_BITS = {"Read": 3, "Write": 4}
_TEXT = String("utf-8")


@dataclass(frozen=True)
class TopicFacts:
    partitions: int
    replicas: int
    denied: set[str]
    settings: dict[str, str] | None
    """None if the account may not see them."""


@dataclass(frozen=True)
class KafkaFacts:
    brokers: dict[str, str | None]
    """Each address that the cluster advertises, and why it refuses us, if it does."""
    topics: dict[str, TopicFacts]
    hidden_topics: list[str]
    """The account may not even learn whether these exist."""
    denied_groups: list[str]


async def inspect_kafka(config: Config, topics: list[str], groups: list[str]) -> KafkaFacts:
    async with admin_client(config) as admin:
        advertised = [(broker.host, broker.port) for broker in admin._client.cluster.brokers()]
        causes = await asyncio.gather(*(refusal(config.kafka, *each) for each in advertised))
        brokers = {f"{h}:{p}": cause for (h, p), cause in zip(advertised, causes, strict=True)}
        if any(causes):
            return KafkaFacts(brokers, {}, [], [])
        answers = (await admin._send_request(_Metadata(topics))).to_object()["topics"]
        existing = {answer["topic"]: answer for answer in answers if answer["partitions"]}
        settings = await _settings(admin, existing)
        return KafkaFacts(
            brokers,
            {name: _facts(answer, settings.get(name)) for name, answer in existing.items()},
            [a["topic"] for a in answers if a["error_code"] == TopicAuthorizationFailedError.errno],
            [group for group in groups if await _is_denied(admin, group)],
        )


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
