"""A Faust driver that is a member of its group through aiokafka, on the app's own event loop.

Faust's own driver runs aiokafka in a second thread, and stops the app when a commit fails.
"""

import asyncio
import logging
import time
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from faust.transport.consumer import Consumer
from faust.types import TP
from mode import Service

from upperhand.config import Kafka
from upperhand.runtime.errors import Unreachable
from upperhand.runtime.health import health
from upperhand.streaming.aiokafka_patches import close_consumer, has_died
from upperhand.streaming.connection import FAILOVER_TIMEOUT, FAILURES, client_settings, describe
from upperhand.streaming.runs import Partition

SESSION_TIMEOUT = 8.0
PATIENCE = 2.0


@dataclass(frozen=True)
class ConsumerOptions:
    """What an app tells its consumer, beyond Faust's settings. `WholeFetchApp` explains them."""

    kafka: Kafka
    tick: float | None
    pace: float
    leading: Collection[str]
    fail: Callable[[Exception], None]


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    """Passes aiokafka's rebalances on to Faust."""

    def __init__(self, consumer: "GroupConsumer") -> None:
        self._consumer = consumer

    async def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self._consumer.app.on_rebalance_start()
        await self._consumer.on_partitions_revoked({TP(*partition) for partition in revoked})

    async def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        consumer = self._consumer
        consumer.forget_positions()
        health.up("Kafka", seen_by="group")
        generation = consumer.app.consumer_generation_id = consumer.kafka._coordinator.generation
        await consumer.on_partitions_assigned({TP(*tp) for tp in assigned}, generation)


class GroupConsumer(Consumer):
    """Joins the group, watches the brokers, and answers the questions of Faust's table recovery."""

    kafka: AIOKafkaConsumer
    logger = logging.getLogger("faust")

    def __init__(self, *args: Any, options: ConsumerOptions, **kwargs: Any) -> None:
        self.options = options
        self._coordinated_at = time.monotonic()
        super().__init__(*args, **kwargs)

    async def on_start(self) -> None:
        self.kafka = AIOKafkaConsumer(
            **client_settings(self.options.kafka),
            group_id=self.app.conf.id,
            partition_assignment_strategy=[
                self.app.assignor if self.app.tables else RoundRobinPartitionAssignor
            ],
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            session_timeout_ms=int(SESSION_TIMEOUT * 1000),
            rebalance_timeout_ms=int(SESSION_TIMEOUT * 1000),
            heartbeat_interval_ms=1000,
            fetch_max_bytes=8 << 20,
            max_partition_fetch_bytes=self.app.conf.consumer_max_fetch_size,
        )
        await self.kafka.start()

    async def on_stop(self) -> None:
        await self.commit()
        await close_consumer(self.kafka, PATIENCE / 2)
        health.up(f"the group {self.app.conf.id}")

    async def subscribe(self, topics: Iterable[str]) -> None:
        self.kafka.subscribe(list(topics), listener=_Listener(self))

    @abstractmethod
    def forget_positions(self) -> None:
        """Called with each new assignment."""

    @Service.task
    async def _watch_brokers(self) -> None:
        """Notices an outage while there is nothing to send."""
        while not self.should_stop:
            await self.sleep(2)
            if not self.should_stop:
                self._check_membership()
            update = asyncio.ensure_future(self.kafka._client.force_metadata_update())
            await asyncio.wait([update], timeout=SESSION_TIMEOUT)
            if update.done() and not update.cancelled() and update.result():
                health.up("Kafka")
            else:
                health.down("Kafka", describe(self.options.kafka, TimeoutError()))

    def _check_membership(self) -> None:
        settings, coordinator = self.options.kafka, self.kafka._coordinator
        if has_died(self.kafka):
            cause = describe(settings, RuntimeError("the client has stopped working"))
            self.options.fail(Unreachable(f"cannot use {cause}"))
            return
        if coordinator.coordinator_id is not None or not health.is_up("Kafka"):
            self._coordinated_at = time.monotonic()
        if time.monotonic() - self._coordinated_at > FAILOVER_TIMEOUT:
            cause = "it has no coordinator; check the brokers' __consumer_offsets topic"
            health.down(f"the group {self.app.conf.id}", cause)
        else:
            health.up(f"the group {self.app.conf.id}")
        try:
            coordinator.check_errors()
        except FAILURES as error:
            # aiokafka goes on only once its error is seen, and sends heartbeats only after a join.
            health.down("Kafka", describe(settings, error), seen_by="group")
            coordinator.request_rejoin()

    def _states(self) -> dict[Partition, Any]:
        subscription = self.kafka._subscription.subscription
        assignment = subscription and subscription.assignment
        return assignment._tp_state if assignment else {}

    def _has_fetched(self) -> bool:
        """Whether a broker has answered since the partitions were assigned, if any were."""
        states = self._states().values()
        return not states or any(state.timestamp for state in states)

    def end_offset(self, partition: Partition) -> int:
        state = self._states().get(partition)
        return (state and state.lso) or 0

    # The rest is what Faust's table recovery asks of a driver.

    def assignment(self) -> set[TP]:
        return {TP(*partition) for partition in self._states()} if hasattr(self, "kafka") else set()

    def highwater(self, tp: TP) -> int:
        return self.end_offset(Partition(*tp))

    async def position(self, tp: TP) -> int | None:
        position: int = await self.kafka.position(TopicPartition(*tp))
        return position

    async def seek_wait(self, partitions: Mapping[TP, int]) -> None:
        for partition, offset in partitions.items():
            await self._seek(partition, offset)

    async def seek_to_committed(self) -> Mapping[TP, int]:
        """aiokafka has done so for each new assignment."""
        return {}

    async def earliest_offsets(self, *partitions: TP) -> Mapping[TP, int]:
        found = await self.kafka.beginning_offsets([TopicPartition(*tp) for tp in partitions])
        return {TP(*partition): offset for partition, offset in found.items()}

    async def highwaters(self, *partitions: TP) -> Mapping[TP, int]:
        found = await self.kafka.end_offsets([TopicPartition(*tp) for tp in partitions])
        return {TP(*partition): offset for partition, offset in found.items()}

    def topic_partitions(self, topic: str) -> int | None:
        return len(self.kafka.partitions_for_topic(topic) or ()) or None

    def on_buffer_full(self, tp: TP) -> None:
        """One delivery at a time is back pressure enough."""

    def _new_topicpartition(self, topic: str, partition: int) -> TP:
        return TP(topic, partition)

    async def create_topic(self, *args: Any, **kwargs: Any) -> None:
        """`ensure_topics` has."""

    def _unused(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("only the methods that this class replaces call it")

    _commit = _getmany = key_partition = _unused
