"""The versions of Kafka's Metadata call that aiokafka lacks.

Version 8 adds what the account may do with each topic, and version 10 adds the topic's id.
"""

from base64 import urlsafe_b64encode
from collections.abc import Iterable
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from aiokafka.client import AIOKafkaClient
from aiokafka.errors import TopicAuthorizationFailedError
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v5
from aiokafka.protocol.types import (
    Array,
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Schema,
    String,
    TaggedFields,
)

from upperhand.streaming.failover import ANY_BROKER

_OPERATION_BITS = {"Read": 3, "Write": 4}
_NO_ID = bytes(16)


@dataclass(frozen=True)
class TopicMetadata:
    """One topic as a broker knows it. A topic that does not exist has no partitions."""

    id: str
    """As Kafka's own tools print it. It is empty on a broker that gives topics no id."""
    partitions: int
    replicas: int
    denied: frozenset[str]
    """The operations that the account is known to lack."""
    hidden: bool
    """The account may not even learn whether the topic exists."""


async def describe_topics(
    client: AIOKafkaClient, topics: Iterable[str]
) -> dict[str, TopicMetadata]:
    """Asks a broker afresh. It creates no topic, and leaves the client's own metadata alone."""
    response = await client.send(ANY_BROKER, _MetadataRequest(list(dict.fromkeys(topics))))
    return {topic["topic"]: _parse(topic) for topic in response.to_object()["topics"]}


def _parse(topic: dict[str, Any]) -> TopicMetadata:
    # A broker that does not know the account's rights says nothing, or sets only the sign bit.
    allowed = topic.get("operations", -1)
    denied = (name for name, bit in _OPERATION_BITS.items() if not allowed >> bit & 1)
    uuid = topic.get("id", _NO_ID)
    return TopicMetadata(
        id="" if uuid == _NO_ID else urlsafe_b64encode(uuid).decode().rstrip("="),
        partitions=len(topic["partitions"]),
        replicas=min((len(partition["replicas"]) for partition in topic["partitions"]), default=0),
        denied=frozenset(denied if allowed > 0 else ()),
        hidden=topic["error_code"] == TopicAuthorizationFailedError.errno,
    )


class _Uuid:
    """The protocol's 16-byte field."""

    encode = bytes

    @staticmethod
    def decode(data: BytesIO) -> bytes:
        return data.read(16)


def _response_schema(version: int) -> Schema:
    flexible = version >= 9
    text, array = (CompactString(), CompactArray) if flexible else (String(), Array)
    tags = [("tags", TaggedFields)] if flexible else []
    partition = (
        ("error_code", Int16),
        *((name, Int32) for name in ("partition", "leader", "leader_epoch")),
        *((name, array(Int32)) for name in ("replicas", "isr", "offline_replicas")),
        *tags,
    )
    topic = (
        ("error_code", Int16),
        ("topic", text),
        *([("id", _Uuid)] if version >= 10 else []),
        ("is_internal", Boolean),
        ("partitions", array(*partition)),
        ("operations", Int32),
        *tags,
    )
    broker = ("node_id", Int32), ("host", text), ("port", Int32), ("rack", text), *tags
    return Schema(
        ("throttle_time_ms", Int32),
        ("brokers", array(*broker)),
        ("cluster_id", text),
        ("controller_id", Int32),
        ("topics", array(*topic)),
        ("cluster_operations", Int32),
        *tags,
    )


_FLAGS = [(name, Boolean) for name in ("create", "cluster_operations", "topic_operations")]


class _ResponseV8(Response):  # type: ignore[misc]
    """The answer of Kafka 2.3 and later."""

    API_KEY, API_VERSION, SCHEMA = 3, 8, _response_schema(8)


class _ResponseV10(Response):  # type: ignore[misc]
    """The answer of Kafka 2.8 and later."""

    API_KEY, API_VERSION, SCHEMA = 3, 10, _response_schema(10)


class _RequestV8(RequestStruct):  # type: ignore[misc]
    """The question for Kafka 2.3 and later."""

    API_KEY, API_VERSION, RESPONSE_TYPE = 3, 8, _ResponseV8
    SCHEMA = Schema(("topics", Array(String())), *_FLAGS)


class _RequestV10(RequestStruct):  # type: ignore[misc]
    """The question for Kafka 2.8 and later."""

    API_KEY, API_VERSION, RESPONSE_TYPE, FLEXIBLE_VERSION = 3, 10, _ResponseV10, True
    _TOPIC = ("id", _Uuid), ("topic", CompactString()), ("tags", TaggedFields)
    SCHEMA = Schema(("topics", CompactArray(*_TOPIC)), *_FLAGS, ("tags", TaggedFields))


class _MetadataRequest(Request[MetadataRequest_v5 | _RequestV8 | _RequestV10]):  # type: ignore[misc]
    """Builds the latest of these versions that the broker takes."""

    API_KEY = 3

    def __init__(self, topics: list[str]) -> None:
        self._topics = topics

    def build(self, version: Any) -> Any:
        if version is _RequestV10:
            return version([(_NO_ID, name, {}) for name in self._topics], False, False, True, {})
        operations = (False, True) if version is _RequestV8 else ()
        return version(self._topics, False, *operations)
