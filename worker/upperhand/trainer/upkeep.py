"""Keeps a partition's segments in order: merges, trims, deletes, moves and anonymises them."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress

import msgspec

from upperhand.config import Config
from upperhand.control.state import ControlState
from upperhand.log import segments
from upperhand.log.builder import without_users
from upperhand.log.reading import expiry
from upperhand.log.schema import entered_headers, outcomes_of
from upperhand.log.segments import SEGMENT_BYTES, Segment
from upperhand.runtime.clock import Clock
from upperhand.runtime.errors import Unreachable
from upperhand.streaming.publisher import Publisher, RecordSet
from upperhand.trainer.partition import LogPartition

MERGED_AT_ONCE = 16
_SMALL = SEGMENT_BYTES // 8
_EVERY, _HOUR, _DAY = 5_000, 3600 * 1000, 24 * 3600 * 1000
_SEARCH_SECONDS = 0.25


class Upkeep:
    """One partition's upkeep, in rounds that are short enough not to hold up intake."""

    def __init__(
        self,
        config: Config,
        partition: LogPartition,
        publisher: Publisher,
        control: ControlState,
        clock: Clock,
    ) -> None:
        self._config, self._partition, self._publisher = config, partition, publisher
        self._control, self._clock = control, clock
        self._last_round = self._last_heartbeat = 0
        self._erasures = 0
        self._unsearched: list[Segment] = []
        """Segments that may still name one of the first `_erasures` erased users."""

    async def run_if_due(self, home_of: Callable[[str], int | None]) -> None:
        """`home_of` gives the partition in which an experiment's log belongs, if that is known."""
        partition, now = self._partition, self._clock()
        if abs(now - self._last_round) < _EVERY:
            return
        self._last_round = now
        for experiment, held in list(partition.segments.items()):
            if experiment in partition.in_use:
                continue
            await partition.delete(expired(held, self._expiry()))
            if not held:
                partition.segments.pop(experiment, None)
            elif home_of(experiment) not in (partition.number, None):
                for stray in list(held)[:MERGED_AT_ONCE]:
                    await self._send_home(stray)
                self._last_round = 0
            elif old := to_rewrite(held, self._expiry(), self._config.retention):
                await self._rewrite(old)
        await self._remove_erased_users()
        if now - self._last_heartbeat >= _HOUR and partition.position.offset:
            # Kafka never compacts a partition's newest file, and only a write starts another.
            await partition.save_position(partition.position)
            self._last_heartbeat = now
        with suppress(Unreachable):
            if await partition.checkpoint():
                self._erasures = 0

    def _expiry(self) -> int:
        return expiry(self._config, self._clock)

    async def _rewrite(self, old: list[Segment]) -> None:
        rows = self._partition.rows(old, self._expiry())
        await self._partition.add({old[0].experiment: rows}, max(s.offset for s in old))
        await self._partition.delete(old)

    async def _send_home(self, stray: Segment) -> None:
        """Outcomes stray when a producer uses another key, or the topic gains partitions."""
        name, rows = stray.experiment, self._partition.rows([stray], self._expiry())
        rows = (await self._partition.anonymised({name: rows}))[name]
        values = list(map(msgspec.json.encode, outcomes_of(name, rows)))
        record_set = RecordSet.keyed(self._config.topics.outcomes, name.encode(), values)
        record_set.headers = entered_headers(rows)
        await self._publisher.publish_patiently([record_set])
        await self._partition.delete([stray])

    async def _remove_erased_users(self) -> None:
        """Searches all segments once after a start, and again after each new erasure."""
        partition, erased = self._partition, self._control.erased
        if not self._unsearched and self._erasures != len(erased):
            self._unsearched = [s for held in partition.segments.values() for s in held]
            self._erasures = len(erased)
        deadline = time.monotonic() + _SEARCH_SECONDS
        while self._unsearched and time.monotonic() < deadline:
            segment = self._unsearched[-1]
            if segment.experiment in partition.in_use:
                return
            if segment in partition.segments.get(segment.experiment, ()):
                [value] = partition.values([segment])
                users = segments.decode(value, ["user_key"])
                if without_users(users, erased) is not users:
                    await self._rewrite([segment])
            self._unsearched.pop()
            await asyncio.sleep(0)


def expired(segments: Collection[Segment], since: int) -> list[Segment]:
    return [segment for segment in segments if segment.newest < since]


def to_rewrite(segments: Collection[Segment], since: int, retention: float) -> list[Segment]:
    """One round's work: small segments of like size, or else some that are partly expired.

    Merging only like sizes means that a row is rewritten at most three times on its way up.
    """
    tiers = defaultdict(list)
    for segment in segments:
        if segment.size < _SMALL:
            tiers[min((segment.rows.bit_length() - 1) // 4, 2)].append(segment)
    crowded = [s for tier in tiers.values() if len(tier) >= MERGED_AT_ONCE for s in tier]
    # Reading skips expired rows anyway, so trimming can wait until it frees something.
    overdue = since - min(_DAY, retention * 1000 / 10)
    stale = [segment for segment in segments if segment.oldest < overdue]
    return crowded[: 8 * MERGED_AT_ONCE] or stale[:MERGED_AT_ONCE]
