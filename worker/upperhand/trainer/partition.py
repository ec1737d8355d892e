"""One partition of the trainer's table."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import accumulate

import msgspec
import pyarrow as pa

from upperhand.control.follower import ControlFollower
from upperhand.log import segments
from upperhand.log.builder import LogBuilder, without_users
from upperhand.log.omissions import Omissions
from upperhand.log.segments import POSITION_KEY, Position, Segment
from upperhand.streaming.table import Moved, Table

SAMPLED = 64


class LogPartition:
    """The segments of one partition, for as long as one assignment gives it to this trainer.

    Its methods raise `Moved` once the partition has been reassigned.
    """

    def __init__(self, table: Table, number: int, follower: ControlFollower) -> None:
        self._table, self._follower = table, follower
        self.number, self.generation = number, table.generation
        self.position = Position()
        self.segments: defaultdict[str, set[Segment]] = defaultdict(set)
        self.in_use: set[str] = set()
        """The experiments whose segments a training run is reading."""

    async def load(self) -> None:
        if self.generation is None or not self._table.holds(self.number):
            raise Moved
        await self._table.checkpoint(self.number)
        self._list()

    async def checkpoint(self) -> bool:
        """True if the changelog had segments that someone else wrote."""
        if changed := await self._table.checkpoint(self.number):
            self._list()
        return changed

    def values(self, wanted: Collection[Segment]) -> Iterator[bytes]:
        """Oldest first."""
        for segment in sorted(wanted, key=lambda segment: (segment.newest, segment.offset)):
            if (value := self._table.read(self.number, segment.key)) is None:
                raise Moved  # a rewrite that was under way, or another trainer's, has replaced it
            yield value

    def count_rows(self, experiment: str) -> int:
        return sum(segment.rows for segment in self.segments.get(experiment, ()))

    def sample(self, experiment: str) -> list[bytes]:
        """The segments that hold evenly spaced rows of the log, its last row among them."""
        held = sorted(self.segments.get(experiment, ()), key=lambda own: (own.newest, own.offset))
        ends = list(accumulate(segment.rows for segment in held))
        rows = (ends[-1] * place / SAMPLED for place in range(1, SAMPLED + 1)) if held else ()
        return list(self.values({held[bisect_left(ends, row)] for row in rows}))

    def rows(self, wanted: Collection[Segment], since: int) -> pa.Table:
        """Those that have not expired. Excluded periods stay, since they can be readmitted."""
        builder = LogBuilder(None, Omissions(), since)
        for value in self.values(wanted):
            builder.add_segment(value)
        return builder.finish()

    async def anonymised(self, tables: Mapping[str, pa.Table]) -> dict[str, pa.Table]:
        """Without every user who has been erased by now. All that is written passes this."""
        await self._follower.catch_up()
        return {name: without_users(t, self._follower.state.erased) for name, t in tables.items()}

    async def add(self, tables: Mapping[str, pa.Table], offset: int) -> None:
        new = [
            found
            for name, table in (await self.anonymised(tables)).items()
            for found in segments.encode(name, table, offset)
        ]
        await self._table.write(self.number, {segment.key: value for segment, value in new})
        for segment, _ in new:
            self.segments[segment.experiment].add(segment)

    async def delete(self, old: Collection[Segment]) -> None:
        await self._table.write(self.number, {segment.key: None for segment in old})
        for segment in old:
            self.segments[segment.experiment].discard(segment)

    async def save_position(self, position: Position) -> None:
        await self._table.write(self.number, {POSITION_KEY: msgspec.json.encode(position)})
        self.position = position

    def _list(self) -> None:
        self.position = segments.position_of(self._table.read(self.number, POSITION_KEY))
        self.segments.clear()
        for key in self._table.keys_of(self.number):
            if segment := segments.segment_of(key):
                self.segments[segment.experiment].add(segment)
