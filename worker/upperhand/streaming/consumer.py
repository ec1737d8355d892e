"""A Faust consumer that hands the agent a whole fetch as one event.

Faust's own makes an event of each record, and commits past events whose agent failed.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import IllegalStateError
from faust.types import TP, ConsumerMessage, Message

from upperhand.runtime.health import health
from upperhand.streaming.connection import FAILURES, describe
from upperhand.streaming.driver import PATIENCE, GroupConsumer
from upperhand.streaming.fetch import Fetch, Pace, TimeOrder
from upperhand.streaming.runs import Partition, Record, Run, take_runs
from upperhand.streaming.stalls import FetchState, StallWatch

_CHECK_EVERY = 1.0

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


class WholeFetchConsumer(GroupConsumer):
    """Delivers one fetch at a time, and commits its offsets once the agent has handled it."""

    def __post_init__(self) -> None:
        self._held: dict[Partition, Run] = {}
        self._held_back: set[Partition] = set()
        """The handler cannot use their next records yet, and says itself why."""
        self._handling: dict[Partition, int] = {}
        self._uncommitted: dict[Partition, int] = {}
        self._delivery: Delivery | None = None
        self._next_tick = 0.0
        self._next_check = 0.0
        self._stalls = StallWatch()
        self._pace = Pace(self.options.pace)
        self._order = TimeOrder(self.options.leading)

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
            fetched, errors = await take_runs(self.kafka, wanted, wait, self._pace.after)
        except FAILURES as error:
            health.down("Kafka", describe(self.options.kafka, error), seen_by="fetch")
            await asyncio.sleep(0.5)
        else:
            health.up("Kafka", seen_by="fetch")
            self._held |= fetched
            for partition, failure in errors.items():
                self._stalls.note_error(partition, failure)
            self._rest(errors)
        self._check_stalls()
        if self._held or self._has_fetched():
            health.beat("consume")
        unread = (
            Partition(*partition)
            for partition, state in self._states().items()
            if (state.lso or 0) > (state._position or 0) and partition not in self._held_back
        )
        runs = self._order.take(self._held, unread)
        if self.options.tick and time.monotonic() > self._next_tick:
            self._next_tick = time.monotonic() + self.options.tick
            changelogs = self.app.tables.changelog_topics
            for partition, at in self.handled_up_to().items():
                if partition.topic not in changelogs:
                    runs.setdefault(partition, Run(at, at, []))
        return runs

    def _rest(self, partitions: Iterable[Partition]) -> None:
        """Fetches these partitions again only after a while, so that the others keep their pace."""
        for partition in partitions:
            if state := self._states().get(partition):
                state.pause()
                self.loop.call_later(_CHECK_EVERY, state.resume)

    def _check_stalls(self) -> None:
        if time.monotonic() < self._next_check:
            return
        self._next_check = time.monotonic() + _CHECK_EVERY
        states = {
            Partition(*partition): FetchState(s._position, s.lso, s.highwater, s.timestamp)
            for partition, s in self._states().items()
            if TP(*partition) in self._active_partitions
            and partition not in self._held
            and partition not in self._held_back
        }
        missing = [name for name in self.kafka.subscription() if not self.topic_partitions(name)]
        self._stalls.check(states, missing)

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
        self._held_back -= {partition for partition, run in starts.items() if run.start < run.end}
        self._held_back |= delivery.fetch.held_back
        self._rest(delivery.fetch.held_back)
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

    async def on_stop(self) -> None:
        await super().on_stop()
        self._stalls.check({})  # The trainer may start another app in this process.

    def forget_positions(self) -> None:
        self._held.clear()
        self._held_back.clear()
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
        return {key: max(self.end_offset(key) - at, 0) for key, at in self.handled_up_to().items()}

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

    async def _seek(self, partition: TP, offset: int) -> None:
        self._read_again({Partition(*partition): Run(offset, offset, [])})
