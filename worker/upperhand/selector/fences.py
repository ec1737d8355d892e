"""Lines up what Kafka delivers with what the ledger has already counted."""

import logging
from bisect import bisect_left
from collections.abc import Mapping
from operator import attrgetter

from upperhand import metrics
from upperhand.config import Config
from upperhand.inputs.starts import first_wanted
from upperhand.ledger.partitions import partition_name
from upperhand.ledger.rules.events import NewEvents
from upperhand.ledger.session import Session
from upperhand.ledger.step import commit
from upperhand.selector.input_ends import InputEnds
from upperhand.store.ledger import Fence, Progress
from upperhand.streaming.reader import Reader
from upperhand.streaming.runs import Partition, Run

# No topic is deleted, made again and refilled in fewer seconds.
_IDS_GOOD_FOR = 0.75
_WORTH_SKIPPING = 10_000
_timestamp, _offset = attrgetter("timestamp"), attrgetter("offset")

log = logging.getLogger(__name__)


class Fences:
    """What one session knows of the fences. It asks Redis only when a run does not follow on."""

    def __init__(self, config: Config, session: Session, reader: Reader, ends: InputEnds) -> None:
        self.session = session
        self._config, self._reader, self._ends = config, reader, ends
        self._known: dict[Partition, Fence] = {}
        self.are_behind = False
        """The last `align` found a fence before records that this group had acknowledged."""

    async def align(self, runs: dict[Partition, Run]) -> dict[Partition, int]:
        """Drops from the runs what is counted already. Raises `Unreachable` and `Stale`.

        Returns the partitions to read from another offset: an earlier one when Redis has gone back
        or the topic was recreated, and a later one when the group's offsets were reset.
        """
        await self._ends.check_ids(unless_newer_than=_IDS_GOOD_FOR)
        unsure = [partition for partition, run in runs.items() if not self._follows(partition, run)]
        seeks, self.are_behind = {}, False
        if not unsure:
            return {}
        await self._ends.check_ids()
        ledger, names = self.session.mirror.ledger, list(map(partition_name, unsure))
        stored = await ledger.store.patiently(lambda: ledger.fences(names), seen_by="fences")
        read_through = await ledger.store.patiently(ledger.read_through, seen_by="fences")
        for partition, name, fence in zip(unsure, names, stored, strict=True):
            self._known[partition], run = fence, runs[partition]
            if (offset := await self._new_start(partition, run, fence)) is not None:
                await self._set(partition, Fence(offset, 0, self._id_of(partition)))
                seeks[partition] = offset
                continue
            if name in read_through:
                self._ends.arrivals.note(partition, fence.offset, read_through[name])
            if run.start > fence.offset:
                seeks |= await self._missed(partition, run, was_read=name in read_through)
            elif run.end + _WORTH_SKIPPING < fence.offset:
                seeks[partition] = fence.offset
            else:
                first = bisect_left(run.records, fence.offset, key=_offset)
                runs[partition] = Run(min(run.end, fence.offset), run.end, run.records[first:])
        return seeks

    def _id_of(self, partition: Partition) -> str:
        return self._ends.topic_ids.get(partition.topic, "")

    def _follows(self, partition: Partition, run: Run) -> bool:
        fence = self._known.get(partition)
        is_same_topic = fence is not None and fence.topic_id in ("", self._id_of(partition))
        return fence is not None and is_same_topic and fence.offset == run.start

    async def _new_start(self, partition: Partition, run: Run, fence: Fence) -> int | None:
        """Where to read from, if the fence says nothing about the topic as it is now."""
        if fence == Fence():
            control, ids = self.session.control.state, self._ends.topic_ids
            return first_wanted(self._config, control, partition, ids) or None
        topic_id, start = self._id_of(partition), None
        if fence.topic_id and topic_id and fence.topic_id != topic_id:
            start = 0
        elif run.start < fence.offset:
            # Without ids, only records that are newer than the fence show that a topic is new.
            newer = (await self._reader.offsets_at([partition], fence.time + 1))[partition]
            end = (await self._reader.end_offsets([partition]))[partition]
            if (end if fence.topic_id and topic_id else newer) < fence.offset:
                start = newer
        if start is not None:
            log.warning(
                "%s partition %d was recreated or cut back, from offset %d to %d: reading on from "
                "there; whatever was unread in it before is lost",
                *(*partition, fence.offset, start),
            )
        return start

    async def _set(self, partition: Partition, fence: Fence) -> None:
        session, move = self.session, {partition_name(partition): (self._known[partition], fence)}
        await commit(session, session.from_kafka, NewEvents.joined([]), progress=Progress(move))
        self._known[partition] = fence

    async def _missed(self, partition: Partition, run: Run, was_read: bool) -> dict[Partition, int]:
        oldest = (await self._reader.start_offsets([partition]))[partition]
        fence = self._known[partition].offset
        if oldest < run.start:
            self.are_behind = True
            return {partition: max(oldest, fence)}
        if fence or was_read:
            metrics.LOST_OFFSETS.labels(partition.topic).inc(lost := run.start - fence)
            log.error(
                "%d messages of %s partition %d, from offset %d, were deleted unread",
                *(lost, *partition, fence),
            )
        return {}

    def moves(self, runs: Mapping[Partition, Run]) -> dict[Partition, tuple[Fence, Fence]]:
        moves = {}
        for partition, run in runs.items():
            old, newest = self._known[partition], max(map(_timestamp, run.records), default=0)
            new = Fence(max(old.offset, run.end), max(old.time, newest), self._id_of(partition))
            moves[partition] = old, new
        return moves

    def moved(self, moves: Mapping[Partition, tuple[Fence, Fence]]) -> None:
        for partition, (_, new) in moves.items():
            self._known[partition] = new

    def forget(self) -> None:
        self._known.clear()
