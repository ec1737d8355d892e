"""Up to what time each input partition has been read."""

from collections.abc import Awaitable, Mapping

from upperhand.streaming.runs import LOG_APPEND_TIME, Partition, Run

_MOST_NOTES = 128
# Brokers' clocks may differ by this much, and a partition may move between them.
_SKEW = 10_000


class Watermarks:
    """Once a partition is read to where it ended at some time, nothing older can come from it."""

    def __init__(self) -> None:
        self._notes: dict[Partition, list[tuple[int, int]]] = {}
        self._reached: dict[Partition, int] = {}

    async def note(self, time: int, lookup: Awaitable[Mapping[Partition, int]]) -> None:
        """`lookup` finds where the partitions end, and has not begun yet."""
        reached = self._reached.copy()
        for partition, end in (await lookup).items():
            # A reader that was past the end already has the position of a deleted topic.
            if partition not in reached or reached[partition] > end:
                continue
            notes = self._notes.setdefault(partition, [])
            # An earlier note that is no nearer says nothing more.
            while notes and notes[-1][0] >= end:
                notes.pop()
            notes.append((end, time))
            if len(notes) > _MOST_NOTES:
                del notes[1::2]

    def passed(self, partition: Partition, run: Run) -> int | None:
        """A time that reading this run vouches for, if there is a new one."""
        if self._reached.get(partition) != run.start:
            self._notes.pop(partition, None)
        self._reached[partition] = run.end
        notes, time = self._notes.get(partition), None
        while notes and notes[0][0] <= run.end:
            time = notes.pop(0)[1]
        if time is None and notes and run.records:
            # In a backlog the brokers' own timestamps let closing keep pace with reading.
            last = run.records[-1]
            if last.timestamp_type == LOG_APPEND_TIME and last.timestamp < notes[0][1]:
                return last.timestamp - _SKEW
        return time
