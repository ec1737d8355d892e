"""Up to what time each input partition has been read."""

from collections.abc import Mapping

from upperhand.streaming.runs import Partition

_MOST_NOTES = 128


class Watermarks:
    """Once a partition is read to where it ended at some time, nothing older can come from it."""

    def __init__(self) -> None:
        self._notes: dict[Partition, list[tuple[int, int]]] = {}

    def note(self, time: int, ends: Mapping[Partition, int]) -> None:
        for partition, end in ends.items():
            notes = self._notes.setdefault(partition, [])
            # An earlier note that is no nearer says nothing more.
            while notes and notes[-1][0] >= end:
                notes.pop()
            notes.append((end, time))
            if len(notes) > _MOST_NOTES:
                del notes[1::2]

    def passed(self, partition: Partition, offset: int) -> int | None:
        """The newest time that reading to this offset vouches for. Each is told once."""
        notes, time = self._notes.get(partition), None
        while notes and notes[0][0] <= offset:
            time = notes.pop(0)[1]
        return time
