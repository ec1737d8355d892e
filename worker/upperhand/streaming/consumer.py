"""A Faust consumer that hands the agent a whole fetch as one event, on the app's own event loop.

Faust's own driver runs aiokafka in a second thread, makes an event of each record, commits past
events whose agent failed, and stops the app when a commit fails.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.errors import IllegalStateError
from faust.transport.consumer import Consumer
from faust.types import TP, ConsumerMessage, Message
from mode import Service

from upperhand.clock import milliseconds
from upperhand.errors import Unreachable
from upperhand.health import health
from upperhand.streaming.connection import FAILURES, client_settings, describe
from upperhand.streaming.fetch import Fetch, Pace, TimeOrder
from upperhand.streaming.mending import close_consumer, has_died
from upperhand.streaming.runs import Partition, Record, Run, take_runs

if TYPE_CHECKING:
    from upperhand.streaming.app import WholeFetchApp

SESSION_TIMEOUT = 8.0
PATIENCE = 2.0

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Delivery:
    """A fetch on its way through Faust, which drops events in and after a rebalance."""

    fetch: Fetch
    handled: asyncio.Future[bool] = field(default_factory=asyncio.Future)
    taken: bool = False

    def drop(self) -> None:
        if not self.taken and not self.handled.done():
            self.handled.set_result(False)


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, consumer: "WholeFetchConsumer") -> None:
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


class WholeFetchConsumer(Consumer):
    app: "WholeFetchApp"
    kafka: AIOKafkaConsumer
    logger = logging.getLogger("faust")

    def __post_init__(self) -> None:
        self._held: dict[Partition, Run] = {}
        self._handling: dict[Partition, int] = {}
        self._uncommitted: dict[Partition, int] = {}
        self._delivery: Delivery | None = None
        self._next_tick = 0.0
        self._pace = Pace(self.app.pace)
        self._order = TimeOrder(self.app.leading)

    async def on_start(self) -> None:
        self.kafka = AIOKafkaConsumer(
            **client_settings(self.app.config.kafka),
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

    async def subscribe(self, topics: Iterable[str]) -> None:
        self.kafka.subscribe(list(topics), listener=_Listener(self))

    async def _drain_messages(self, fetcher: Any) -> None:
        # Faust takes a stop that comes during a rebalance for a crash.
        with contextlib.suppress(asyncio.CancelledError):
            await self._drain(fetcher)

    async def _drain(self, fetcher: Any) -> None:
        while not (self.should_stop or fetcher.should_stop):
            if not self.flow_active:
                await self.can_resume_flow.wait()
            runs = await self._next_runs()
            generation = self.app.consumer_generation_id
            self._handling = {partition: run.start for partition, run in runs.items()}
            for partition in [p for p in runs if p.topic in self.app.tables.changelog_topics]:
                await self._recover(TP(*partition), runs.pop(partition).records, generation)
            if runs:
                await self._deliver(runs)
            self._handling = {}

    async def _next_runs(self) -> dict[Partition, Run]:
        # Not a copy unless it must be: a rebalance changes this set while we wait.
        active = self._active_partitions
        wanted = active.difference(self._held) if self._held else active
        try:
            wait = 0.1 if self._held else 0.25
            self._held.update(await take_runs(self.kafka, wanted, wait, self._pace.after))
        except FAILURES as error:
            health.down("Kafka", describe(self.app.config.kafka, error), seen_by="fetch")
            await asyncio.sleep(0.5)
        else:
            health.up("Kafka", seen_by="fetch")
        if self._held or self._fetches_are_answered():
            health.beat("consume")
        unread = (
            Partition(*partition)
            for partition, state in self._states().items()
            if (state.lso or 0) > (state._position or 0)
        )
        runs = self._order.take(self._held, unread)
        if self.app.tick and time.monotonic() > self._next_tick:
            self._next_tick = time.monotonic() + self.app.tick
            changelogs = self.app.tables.changelog_topics
            for partition, at in self.handled_up_to().items():
                if partition.topic not in changelogs:
                    runs.setdefault(partition, Run(at, at, []))
        return runs

    async def _deliver(self, runs: dict[Partition, Run]) -> None:
        generation = self.app.consumer_generation_id
        starts = {partition: Run(run.start, run.end, []) for partition, run in runs.items()}

        def seek(partition: Partition, offset: int) -> None:
            starts.pop(partition, None)
            self._read_again({partition: Run(offset, offset, [])})

        delivery = self._delivery = Delivery(Fetch(runs, seek))
        first = TP(*next(iter(runs)))
        if self.flow_active and first in self._active_partitions:
            message = ConsumerMessage(*first, 0, 0.0, 0, [], None, None, None, 0, 0, first)
            message.value, message.generation_id = delivery, generation  # type: ignore[assignment]
            await self.callback(message)
        else:
            delivery.drop()
        # The agent is idle, so a delivery that it has not taken by then was dropped in silence.
        overdue = self.loop.call_later(PATIENCE / 2, delivery.drop)
        handled = await asyncio.shield(delivery.handled)
        overdue.cancel()
        if not handled:
            self._read_again(starts)
        elif generation == self.app.consumer_generation_id:
            self._uncommitted |= {partition: run.end for partition, run in starts.items()}

    def _read_again(self, runs: Mapping[Partition, Run]) -> None:
        for partition, run in runs.items():
            self._held.pop(partition, None)
            self._uncommitted.pop(partition, None)
            with contextlib.suppress(IllegalStateError):  # no longer ours
                self.kafka.seek(TopicPartition(*partition), run.start)

    def forget_positions(self) -> None:
        self._held.clear()
        self._uncommitted.clear()

    def stop_flow(self) -> None:
        super().stop_flow()
        if self._delivery:
            self._delivery.drop()

    def ack(self, message: Message) -> bool:
        self._unacked_messages.discard(message)
        if isinstance(message.value, Delivery):
            message.value.drop()
        return True

    def track_message(self, message: Message) -> None:
        pass

    async def wait_empty(self) -> None:
        if self._delivery:
            await asyncio.wait([self._delivery.handled], timeout=PATIENCE)
            await asyncio.sleep(0)
        await self.commit()

    async def commit(self, topics: Any = None, start_new_transaction: bool = True) -> bool:
        """A commit that fails costs only a longer replay, so it is left to the next one."""
        offsets = dict(self._uncommitted)
        if not offsets:
            return False
        try:
            theirs = {TopicPartition(*partition): offset for partition, offset in offsets.items()}
            await asyncio.wait_for(self.kafka.commit(theirs), PATIENCE / 2)
        except FAILURES as error:
            log.debug("offsets not committed: %r", error)
            return False
        self._uncommitted = dict(self._uncommitted.items() - offsets.items())
        return True

    @Service.task
    async def _watch_brokers(self) -> None:
        """Finds new partitions, and notices an outage while there is nothing to send."""
        while not self.should_stop:
            await self.sleep(2)
            if not self.should_stop:
                self._check_membership()
            update = asyncio.ensure_future(self.kafka._client.force_metadata_update())
            await asyncio.wait([update], timeout=SESSION_TIMEOUT)
            if update.done() and not update.cancelled() and update.result():
                health.up("Kafka")
            else:
                health.down("Kafka", describe(self.app.config.kafka, TimeoutError()))

    def _check_membership(self) -> None:
        settings, coordinator = self.app.config.kafka, self.kafka._coordinator
        if has_died(self.kafka):
            cause = describe(settings, RuntimeError("the client has stopped working"))
            self.app.fail(Unreachable(f"cannot use {cause}"))
            return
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

    def _fetches_are_answered(self) -> bool:
        recently = milliseconds() - 10_000
        states = self._states().values()
        return not states or any((state.timestamp or 0) > recently for state in states)

    def _end(self, partition: Partition) -> int:
        state = self._states().get(partition)
        return (state and state.lso) or 0

    def handled_up_to(self) -> dict[Partition, int]:
        """For each partition in hand, the offset before which the handler has seen every record."""
        positions = {
            Partition(*partition): state.position
            for partition, state in self._states().items()
            if state.has_valid_position and TP(*partition) in self._active_partitions
        }
        pending = {partition: run.start for partition, run in self._held.items()} | self._handling
        return {key: pending.get(key, position) for key, position in positions.items()}

    def lag(self) -> dict[Partition, int]:
        return {key: max(self._end(key) - at, 0) for key, at in self.handled_up_to().items()}

    # The rest is what Faust's table recovery asks of a driver.

    async def _recover(self, tp: TP, records: Iterable[Record], generation: int) -> None:
        """A rebalance empties Faust's queue, so a record sent on after one would leave a gap."""
        queue = self.app.tables.changelog_queue  # type: ignore[attr-defined]
        for record in records:
            while self.flow_active and not queue.empty():  # noqa: ASYNC110
                await asyncio.sleep(0)
            if generation != self.app.consumer_generation_id:
                return
            if not (self.flow_active and tp in self._active_partitions):
                self._read_again({Partition(*tp): Run(record.offset, record.offset, [])})
                return
            await self.callback(self._to_message(tp, record))

    def _to_message(self, tp: TP, record: Record) -> ConsumerMessage:
        return ConsumerMessage(
            topic=tp.topic,
            partition=tp.partition,
            offset=record.offset,
            timestamp=record.timestamp / 1000,
            timestamp_type=0,
            headers=[],
            key=record.key,
            value=record.value,
            checksum=None,
            tp=tp,
            generation_id=self.app.consumer_generation_id,
        )

    def assignment(self) -> set[TP]:
        return {TP(*partition) for partition in self._states()} if hasattr(self, "kafka") else set()

    def highwater(self, tp: TP) -> int:
        return self._end(Partition(*tp))

    async def position(self, tp: TP) -> int | None:
        position: int = await self.kafka.position(TopicPartition(*tp))
        return position

    async def _seek(self, partition: TP, offset: int) -> None:
        self._read_again({Partition(*partition): Run(offset, offset, [])})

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
