"""Kafka's admin calls, as far as Upperhand uses them."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResourceType
from aiokafka.errors import (
    IncompatibleBrokerVersion,
    KafkaConnectionError,
    NodeNotReadyError,
    TopicAlreadyExistsError,
    for_code,
)
from aiokafka.protocol.admin import AlterConfigsResponse_v0, DescribeConfigsRequest
from aiokafka.protocol.api import Request, RequestStruct
from aiokafka.protocol.types import Array, Boolean, Int8, Schema, String

from upperhand.config import Config
from upperhand.streaming.connection import FAILOVER_TIMEOUT, bootstrap, client_settings, reaching
from upperhand.streaming.metadata import TopicMetadata, describe_topics

BROKERS_DEFAULT = -1


class Admin(AIOKafkaAdminClient):  # type: ignore[misc]
    """aiokafka's admin client. The calls added here return refusals, and do not raise them."""

    def brokers(self) -> dict[int, tuple[str, int]]:
        return {b.nodeId: (b.host, b.port) for b in self._client.cluster.brokers()}

    async def metadata(self, topics: Iterable[str]) -> dict[str, TopicMetadata]:
        return await describe_topics(self._client, topics)

    async def settings(self, topics: Collection[str]) -> dict[str, dict[str, str]]:
        """Of the topics whose settings the account may see."""
        wanted = [(ConfigResourceType.TOPIC, topic, None) for topic in topics]
        return _described(await self._send_request(DescribeConfigsRequest(wanted)))

    async def default_replicas(self) -> int | None:
        """None if the account may not see the brokers' settings."""
        key = "default.replication.factor"
        answers = await asyncio.gather(
            *(
                self._send_request(
                    DescribeConfigsRequest([(ConfigResourceType.BROKER, str(node), [key])]), node
                )
                for node in self.brokers()
            ),
            return_exceptions=True,  # One broker's word is enough.
        )
        found = [_described(a).values() for a in answers if not isinstance(a, BaseException)]
        return max((int(one[key]) for own in found for one in own if one.get(key)), default=None)

    async def create(
        self,
        topics: Mapping[str, tuple[int, dict[str, str]]],
        replicas: int,
        validate_only: bool = False,
    ) -> dict[str, str]:
        """Takes each topic's partitions and settings. Returns the cause of each refusal."""
        wanted = [NewTopic(name, n, 1, topic_configs=own) for name, (n, own) in topics.items()]
        for topic in wanted:
            topic.replication_factor = replicas  # The constructor refuses BROKERS_DEFAULT.
        answer = await self.create_topics(wanted, validate_only=validate_only)
        return {
            name: _cause(code, *detail)
            for name, code, *detail in answer.topic_errors
            if code and for_code(code) is not TopicAlreadyExistsError
        }

    async def alter(self, changes: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
        """Leaves all other settings as they are. Returns the cause of each topic's refusal."""
        try:
            answer = await self._send_request(_AlterRequest(changes))
        except IncompatibleBrokerVersion:
            return dict.fromkeys(changes, "the broker is older than Kafka 2.3")
        return {name: _cause(code, detail) for code, detail, _, name in answer.resources if code}

    async def _send_to_controller(self, request: Any) -> Any:
        """aiokafka would give up if the cluster drops that broker meanwhile."""
        async with asyncio.timeout(FAILOVER_TIMEOUT):
            while True:
                try:
                    if controller := self._client.cluster.controller:
                        return await self._send_request(request, controller.nodeId)
                except (KafkaConnectionError, NodeNotReadyError):
                    pass
                await asyncio.sleep(0.1)
                await self._client.force_metadata_update()


@asynccontextmanager
async def admin_client(config: Config) -> AsyncIterator[Admin]:
    admin = Admin(**client_settings(config.kafka))
    try:
        await bootstrap(config.kafka, admin.start())
        with reaching(config.kafka):
            yield admin
    finally:
        await admin.close()


def _described(answer: Any) -> dict[str, dict[str, str]]:
    return {
        name: {key: value for key, value, *_ in entries if value is not None}
        for code, _, _, name, entries in answer.resources
        if not code
    }


def _cause(code: int, detail: str | None = None) -> str:
    return str(detail or for_code(code).__name__).rstrip(".")


class _AlterRequestV0(RequestStruct):  # type: ignore[misc]
    """IncrementalAlterConfigs. aiokafka has only the older call, which resets other settings."""

    API_KEY, API_VERSION, RESPONSE_TYPE = 44, 0, AlterConfigsResponse_v0
    _CHANGES = Array(("key", String()), ("operation", Int8), ("value", String()))
    SCHEMA = Schema(
        ("resources", Array(("type", Int8), ("name", String()), ("changes", _CHANGES))),
        ("validate_only", Boolean),
    )


class _AlterRequest(Request[_AlterRequestV0]):  # type: ignore[misc]
    """Sets some settings of some topics."""

    API_KEY = 44
    _SET = 0

    def __init__(self, changes: Mapping[str, Mapping[str, str]]) -> None:
        self._resources = [
            (ConfigResourceType.TOPIC, name, [(key, self._SET, own[key]) for key in own])
            for name, own in changes.items()
        ]

    def build(self, version: Any) -> Any:
        return version(self._resources, False)
