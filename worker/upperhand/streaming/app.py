"""The Faust app of either role: one agent, which receives whole fetches."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any

import faust
from faust.app.base import BootStrategy
from faust.transport.drivers import aiokafka as driver
from faust.types import StreamT, TransportT

from upperhand.config import Config
from upperhand.runtime.memory import keep_level
from upperhand.streaming.connection import REQUEST_TIMEOUT, reaching
from upperhand.streaming.consumer import Delivery, WholeFetchConsumer
from upperhand.streaming.driver import SESSION_TIMEOUT, ConsumerOptions
from upperhand.streaming.fetch import Fetch
from upperhand.streaming.runs import Partition

Handler = Callable[[Fetch], Awaitable[None]]
STOP_WITHIN = 3.5


class _Transport(driver.Transport):
    """Gives Faust our consumer in place of its own."""

    def __init__(self, app: faust.App, options: ConsumerOptions) -> None:
        super().__init__(app.conf.broker, app)
        self._options = options

    def create_consumer(self, callback: Any, **kwargs: Any) -> WholeFetchConsumer:
        return WholeFetchConsumer(
            self, callback=callback, loop=self.loop, options=self._options, **kwargs
        )


class _Untouched(faust.Schema):  # type: ignore[type-arg]
    """Passes a delivery to the agent without decoding it."""

    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value


class _Boot(BootStrategy):
    """Starts the app without Faust's producer."""

    def kafka_producer(self) -> Any:
        return []  # `Publisher` does all the sending, to a table's changelog too


class WholeFetchApp(faust.App):
    """Offsets are committed only after `handler` has returned. If it raises, `run` does.

    Every `tick` seconds each partition in hand has a run, if only an empty one. A fetch waits up
    to `pace` seconds for more records. `leading` names the topics that the others should not
    overtake in a backlog. `settings` go to Faust.
    """

    BootStrategy = _Boot
    logger = logging.getLogger("faust")
    consumer: WholeFetchConsumer

    def __init__(
        self,
        config: Config,
        role: str,
        topics: Sequence[str],
        handler: Handler,
        *,
        tick: float | None = None,
        pace: float = 0.0,
        leading: Collection[str] = (),
        **settings: Any,
    ) -> None:
        self._options = ConsumerOptions(config.kafka, tick, pace, leading, self.fail)
        self._handler = handler
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        defaults: dict[str, Any] = {
            "broker_commit_interval": 1.0,
            "broker_request_timeout": 4 * REQUEST_TIMEOUT,
            "broker_session_timeout": SESSION_TIMEOUT,
            "stream_recovery_delay": 0.0,
            "table_standby_replicas": 0,
            "topic_disable_leader": True,
            "web_enabled": False,
        }
        super().__init__(f"{config.prefix}.{role}", **defaults | settings)
        self.agent(self.topic(*topics, schema=_Untouched()), name=role)(self._agent)

    def _new_transport(self) -> TransportT:
        return _Transport(self, self._options)

    _new_producer_transport = _new_transport

    async def maybe_start_producer(self) -> Any:
        raise NotImplementedError("Faust's producer knows neither the brokers nor the credentials")

    def _create_directories(self) -> None:
        if self.tables:
            super()._create_directories()

    @property
    def is_consuming(self) -> bool:
        """Whether the app has connected to Kafka. It may not have been given partitions yet."""
        return self.consumer.started

    def lag(self) -> dict[Partition, int]:
        """For each partition in hand, how many offsets the handler has still to see."""
        return self.consumer.lag() if self.consumer.assignment() else {}

    def end_offset(self, partition: Partition) -> int:
        """As of the latest fetch; 0 for a partition that is not in hand."""
        return self.consumer.end_offset(partition)

    def partition_count(self, topic: str) -> int | None:
        """As of the latest metadata; None for a topic that the app does not know."""
        return self.consumer.topic_partitions(topic)

    async def _agent(self, stream: StreamT[Delivery]) -> None:
        async for delivery in stream:
            if delivery.handled.done():
                continue
            delivery.taken = True
            try:
                await self._handler(delivery.fetch)
            except Exception as error:
                # Faust would restart the agent and carry on with the next event.
                self.fail(error)
                return
            delivery.handled.set_result(True)

    def fail(self, error: Exception) -> None:
        """Makes `run` raise it."""
        if not self._failure.done():
            self._failure.set_exception(error)

    async def run(self) -> None:
        """Until cancelled, which stops it cleanly."""
        stopped = tidying = None
        try:
            with reaching(self._options.kafka):
                await self.start()
            tidying = asyncio.ensure_future(keep_level())
            stopped = asyncio.ensure_future(self.wait_until_stopped())
            await asyncio.wait([stopped, self._failure], return_when=asyncio.FIRST_COMPLETED)
            if self._failure.done():
                self._failure.result()
            raise self.crash_reason or RuntimeError("the Faust app stopped")
        finally:
            for task in filter(None, (stopped, tidying)):
                task.cancel()
            await asyncio.wait([asyncio.ensure_future(self.stop())], timeout=STOP_WITHIN)
