"""The part of every aiokafka client that talks to brokers, made to get past one that is frozen.

A frozen broker takes connections and answers nothing. aiokafka waits out a whole timeout each time
that it picks that broker, makes no other connection meanwhile, and may not learn of the new leaders
for five minutes. This client goes on as soon as the cluster has dropped the broker.
"""

import asyncio
import contextlib
import random
from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import Any

import aiokafka.admin.client
import aiokafka.consumer.consumer
import aiokafka.producer.producer
from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.conn import CloseReason, create_conn
from aiokafka.errors import KafkaConnectionError, KafkaError
from aiokafka.protocol.metadata import MetadataRequest

FAILURES = (KafkaError, OSError, asyncio.TimeoutError)
ANY_BROKER = "any"
_REFRESH_EVERY_MS = 2000
_ASK_NEXT_AFTER = 0.25
_CONNECTION_SETTINGS = ("client_id", "request_timeout_ms", "security_protocol", "ssl_", "sasl_")


class FailoverClient(AIOKafkaClient):  # type: ignore[misc]
    """Asks only for the topics that it uses, and never lets the question create one."""

    _get_conn_lock = contextlib.nullcontext()
    _sync_task: asyncio.Task[None] | None

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings | {"metadata_max_age_ms": _REFRESH_EVERY_MS})
        self._connection_settings = {
            key: value for key, value in settings.items() if key.startswith(_CONNECTION_SETTINGS)
        }
        self._connecting: dict[tuple[int, int], asyncio.Future[Any]] = {}
        self._unanswered: dict[asyncio.Future[Any], Hashable] = {}
        self._logged_in_with: dict[tuple[int, int], str] = {}
        self._retired: set[Any] = set()

    async def bootstrap(self) -> None:
        addresses = [(host, port) for host, port, _ in self.hosts]
        try:
            self.cluster.update_metadata(await self._first_answer(addresses, self._ask_for_brokers))
        except FAILURES as error:
            raise KafkaConnectionError(str(error) or "no answer") from None
        self._sync_task = self._sync_task or asyncio.create_task(self._md_synchronizer())

    async def close(self) -> None:
        tasks = [*self._unanswered, *self._connecting.values()]
        if self._sync_task:
            tasks.append(self._sync_task)
        for task in tasks:
            task.cancel()
        self._sync_task = None
        for connection in [*self._conns.values(), *self._retired]:
            _abort(connection)
        await asyncio.gather(*tasks, return_exceptions=True)

    def get_random_node(self) -> str:
        """aiokafka passes this on to `send`, for each request that any broker can answer."""
        return ANY_BROKER

    async def send(
        self, node_id: Any, request: Any, *, group: Any = ConnectionGroup.DEFAULT
    ) -> Any:
        if node_id != ANY_BROKER:
            return await super().send(node_id, request, group=group)
        brokers = [broker.nodeId for broker in self.cluster.brokers()]
        return await self._first_answer(brokers, lambda node: self.send(node, request, group=group))

    def set_topics(self, topics: Iterable[str]) -> Any:
        """Forgets none, since a reader goes back and forth between a few topics."""
        return super().set_topics(self._topics.union(topics))

    def add_topic(self, topic: str) -> Any:
        return self.set_topics([topic])

    async def _ask_for_brokers(self, address: tuple[str, int]) -> Any:
        with contextlib.closing(await create_conn(*address, **self._connection_settings)) as one:
            metadata = await one.send(MetadataRequest([]))
        if not metadata.brokers:
            raise ConnectionError("the cluster is still starting")
        return metadata

    async def _metadata_update(self, cluster: Any, topics: Iterable[str] | None) -> bool:
        names = None if topics is None else list(topics)
        try:
            request = MetadataRequest(names, allow_auto_topic_creation=False)
            metadata = await self.send(ANY_BROKER, request)
        except FAILURES:
            return False
        if not metadata.brokers:
            return False
        cluster.update_metadata(metadata)
        self._leave_dropped_brokers()
        return True

    def _leave_dropped_brokers(self) -> None:
        """Fails the requests that wait for them, which aiokafka then sends to the new leaders."""
        for (node, _), connection in self._conns.items():
            if not self.cluster.broker_metadata(node):
                _abort(connection)
        for (node, _), connecting in self._connecting.items():
            if not self.cluster.broker_metadata(node):
                connecting.cancel()

    async def _get_conn(
        self, node_id: int, *, group: Any = ConnectionGroup.DEFAULT, no_hint: bool = False
    ) -> Any:
        key = node_id, group
        if self._sasl_oauth_token_provider:
            self._follow_token(key, self._sasl_oauth_token_provider.latest())
        if (connection := self._conns.get(key)) and connection.connected():
            return connection
        if key not in self._connecting:
            self._connecting[key] = asyncio.ensure_future(super()._get_conn(node_id, group=group))
            self._connecting[key].add_done_callback(lambda _: self._connecting.pop(key))
        await asyncio.wait([connecting := self._connecting[key]])
        return self._conns.get(key) if not connecting.cancelled() and connecting.result() else None

    def _follow_token(self, key: tuple[int, int], token: str) -> None:
        """Replaces a connection before its token expires, since aiokafka cannot log in again."""
        if self._logged_in_with.get(key) != token and key not in self._connecting:
            self._logged_in_with[key] = token
            if old := self._conns.pop(key, None):
                self._retired = {one for one in self._retired if one.connected()} | {old}
                # Requests that are under way on it still get their answers.
                asyncio.get_running_loop().call_later(self._request_timeout_ms / 1000, _abort, old)

    async def _first_answer(self, brokers: list[Any], ask: Callable[[Any], Awaitable[Any]]) -> Any:
        """Asks one broker, and then another whenever those asked have failed or are slow.

        A slow broker's question stays open, and while it does that broker is asked last.
        """
        slow = set(self._unanswered.values())
        waiting = sorted(brokers, key=lambda broker: (broker not in slow, random.random()))
        asked: set[asyncio.Future[Any]] = set()
        failure: BaseException = KafkaConnectionError("no broker answers")
        while waiting or asked:
            if waiting:
                broker = waiting.pop()
                asked.add(question := asyncio.ensure_future(ask(broker)))
                self._unanswered[question] = broker
                question.add_done_callback(self._forget)
            timeout = _ASK_NEXT_AFTER if waiting else None
            done, asked = await asyncio.wait(
                asked, timeout=timeout, return_when=asyncio.FIRST_COMPLETED
            )
            for answer in done:
                if answer.cancelled():
                    raise KafkaConnectionError("the client was closed")
                if not (error := answer.exception()):
                    return answer.result()
                failure = error
        raise failure

    def _forget(self, question: asyncio.Future[Any]) -> None:
        del self._unanswered[question]
        if not question.cancelled():
            question.exception()  # Otherwise asyncio logs a failure that nobody waited for.


def _abort(connection: Any) -> None:
    """A polite close would wait for a frozen broker to read what is still buffered."""
    if connection._writer:
        connection._writer.transport.abort()
    connection.close(CloseReason.SHUTDOWN)


def install_failover() -> None:
    """aiokafka's producer, consumer and admin client take no client as an argument."""
    for module in aiokafka.admin.client, aiokafka.consumer.consumer, aiokafka.producer.producer:
        module.AIOKafkaClient = FailoverClient
