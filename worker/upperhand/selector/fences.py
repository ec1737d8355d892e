"""Lines up what Kafka delivers with what the ledger has already counted."""

import logging
from collections.abc import Mapping
from operator import attrgetter

from upperhand import metrics
from upperhand.store.batch import Fence
from upperhand.store.ledger import read_fences
from upperhand.store.lifecycle import read_through
from upperhand.store.mirror import Mirror
from upperhand.streaming.reader import Reader
from upperhand.streaming.runs import Partition, Run

_WORTH_SKIPPING = 10_000
# A topic is not deleted, made again and refilled in fewer milliseconds.
_TIME_TO_RECREATE = 500
_timestamp = attrgetter("timestamp")

log = logging.getLogger(__name__)


def name_of(partition: Partition) -> str:
    return f"{partition.topic}:{partition.partition}"


class Fences:
    def __init__(self, mirror: Mirror, reader: Reader) -> None:
        self._mirror, self._reader = mirror, reader
        self._known: dict[Partition, Fence] = {}
        self._doubted: dict[Partition, Fence] = {}

    async def align(self, runs: dict[Partition, Run]) -> dict[Partition, int]:
        """Drops from the runs what is counted already.

        Returns the partitions to read from another offset: an earlier one when Redis has gone back
        to an older state or the topic was recreated, and a later one when the group's offsets
        were reset.
        """
        seeks = await self._compare(runs)
        return seeks | await self._refilled(runs)

    def is_behind(self, partition: Partition, run: Run) -> bool:
        return partition in self._known and self._known[partition].offset < run.start

    async def _compare(self, runs: dict[Partition, Run]) -> dict[Partition, int]:
        known = self._known
        unsure = [p for p, run in runs.items() if p not in known or known[p].offset != run.start]
        if not unsure:
            return {}
        names = list(map(name_of, unsure))
        stored = await self._mirror.store.patiently(
            lambda: read_fences(self._mirror, names), seen_by="fences"
        )
        known.update(zip(unsure, stored, strict=True))
        for partition in unsure:
            if runs[partition].start < known[partition].offset:
                runs[partition] = _uncounted(partition, runs[partition], known[partition])
        ahead = [p for p in unsure if runs[p].start > known[p].offset]
        seeks = await self._missed({p: runs[p].start for p in ahead}) if ahead else {}
        for partition in unsure:
            run, fence = runs[partition], known[partition]
            if not run.records and run.end + _WORTH_SKIPPING < fence.offset:
                # Not straight to the fence, since the topic may have been cut back and written on.
                newer = await self._reader.offsets_at([partition], fence.time + 1)
                if (offset := min(newer[partition], fence.offset)) > run.end:
                    seeks[partition] = offset
        return seeks

    async def _refilled(self, runs: Mapping[Partition, Run]) -> dict[Partition, int]:
        """A new topic that has grown past the fence shows only in the time of its first record."""
        seeks = {}
        for partition, run in runs.items():
            fence = self._known[partition]
            pause = run.records[0].timestamp - fence.time if run.records and fence.time else 0
            if run.start and pause > _TIME_TO_RECREATE and self._doubted.get(partition) != fence:
                newer = await self._reader.offsets_at([partition], fence.time + 1)
                if newer[partition] == 0:
                    seeks[partition], self._doubted[partition] = 0, fence
        return seeks

    async def _missed(self, starts: Mapping[Partition, int]) -> dict[Partition, int]:
        missed = {}
        for partition, oldest in (await self._reader.start_offsets(starts)).items():
            fence = self._known[partition].offset
            if oldest < starts[partition]:
                missed[partition] = max(oldest, fence)
            elif fence or name_of(partition) in await self._ever_read():
                lost = starts[partition] - fence
                metrics.LOST_OFFSETS.labels(partition.topic).inc(lost)
                log.error(
                    "%d messages of %s partition %d, from offset %d, were deleted unread",
                    *(lost, *partition, fence),
                )
        return missed

    async def _ever_read(self) -> dict[str, int]:
        store = self._mirror.store
        return await store.patiently(lambda: read_through(store), seen_by="fences")

    def moves(self, runs: Mapping[Partition, Run]) -> dict[Partition, tuple[Fence, Fence]]:
        moves = {}
        for partition, run in runs.items():
            old = new = self._known[partition]
            if run.records or run.end > old.offset:
                newest = max(map(_timestamp, run.records), default=0)
                new = Fence(run.end, max(old.time, newest))
            moves[partition] = old, new
        return moves

    def moved(self, moves: Mapping[Partition, tuple[Fence, Fence]]) -> None:
        for partition, (_, new) in moves.items():
            self._known[partition] = new

    def forget(self) -> None:
        self._known.clear()


def _uncounted(partition: Partition, run: Run, fence: Fence) -> Run:
    for place, record in enumerate(run.records):
        if record.offset >= fence.offset:
            return Run(fence.offset, run.end, run.records[place:])
        if record.timestamp > fence.time:
            log.warning(
                "%s partition %d was recreated or cut back, from offset %d to %d: reading on from "
                "there; whatever was unread in it before is lost",
                *(*partition, fence.offset, record.offset),
            )
            return Run(record.offset, run.end, run.records[place:])
    return Run(min(run.end, fence.offset), run.end, [])
