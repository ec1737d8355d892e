"""When each input record reached Kafka, whatever its producer's clock said."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import attrgetter, itemgetter

import numpy as np
from numpy.typing import NDArray

from upperhand.runtime.clock import Clock
from upperhand.streaming.runs import LOG_APPEND_TIME, Partition, Record

Times = NDArray[np.int64]
Sighting = tuple[int, int, int]
"""Where a partition ended, and the first and the last time at which it was seen to end there."""

# A stamp this close to the sightings around its record is believed.
_TOLERANCE = 250
# A stamp from before 1973 is in seconds, or is no time at all.
_EARLIEST, _LATEST = 10**11, 10**14
_MOST_SIGHTINGS = 64
_timestamp, _offset = attrgetter("timestamp"), attrgetter("offset")


def stamps_of(records: Sequence[Record]) -> Times:
    """The records' own times, which are the same at every reading. 0 where that is no time."""
    stamps: Times = np.array(list(map(_timestamp, records)), np.int64).clip(0, _LATEST)
    stamps[stamps < _EARLIEST] *= 1000
    stamps[stamps >= _LATEST] = 0
    return stamps


class Arrivals:
    """The broker's stamp is believed. A producer's must fit the sightings around its record."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.topic_ids: dict[str, str] = {}
        self._sightings: dict[Partition, list[Sighting]] = {}

    def note(self, partition: Partition, end: int, time: int, last: int | None = None) -> None:
        """The partition had reached `end` by `time`, and had got no further by `last`."""
        sightings, last = self._sightings.setdefault(partition, []), last or time
        at = bisect_left(sightings, end, key=itemgetter(0))
        if at < len(sightings) and sightings[at][0] == end:
            sightings[at] = end, min(sightings[at][1], time), max(sightings[at][2], last)
        else:
            sightings.insert(at, (end, time, last))
        if len(sightings) > _MOST_SIGHTINGS:
            # The one goes whose neighbours are closest for their age, so old ones thin out.
            first = np.array(sightings)[:, 1]
            gaps = (first[2:] - first[:-2]) / (first[-1] - first[1:-1] + 1000)
            del sightings[1 + int(gaps.argmin())]

    def note_topics(self, topic_ids: Mapping[str, str]) -> None:
        """The sightings of a topic that has another id now say nothing about the new one."""
        new = {t for t, own in topic_ids.items() if self.topic_ids.get(t, own) != own}
        self._sightings = {p: own for p, own in self._sightings.items() if p.topic not in new}
        self.topic_ids.update(topic_ids)

    def sightings(self) -> Mapping[Partition, Sequence[Sighting]]:
        return self._sightings

    def offset_before(self, partition: Partition, time: int) -> int | None:
        """An offset before which all records are known to have come before that time."""
        ends = [end for end, first, _ in self._sightings.get(partition, ()) if first < time]
        return max(ends, default=None)

    def times_of(self, records: Sequence[Record], partitions: Sequence[Partition]) -> Times:
        times, start = np.array(list(map(_timestamp, records)), np.int64), 0
        for partition, run in groupby(partitions):
            own = slice(start, start := start + len(list(run)))
            types = records[own.start].timestamp_type, records[own.stop - 1].timestamp_type
            if types != (LOG_APPEND_TIME, LOG_APPEND_TIME):
                offsets = np.array(list(map(_offset, records[own])), np.int64)
                times[own] = self._corrected(partition, offsets, times[own])
        return times

    def _corrected(self, partition: Partition, offsets: Times, stamps: Times) -> Times:
        """A record whose stamp cannot be true is placed between its sightings by its offset."""
        now, known = self._clock(), self._sightings.get(partition, [])
        newest = max(int(offsets.max()), known[-1][0] if known else 0) + 1
        ends, first, last = np.array([(-1, _EARLIEST, _EARLIEST), *known, (newest, now, now)]).T
        after = ends.searchsorted(offsets, side="right")
        earliest, latest = last[after - 1], first[after]
        share = (offsets - ends[after - 1]) / (ends[after] - ends[after - 1])
        placed = np.where(after > 1, earliest + share * (latest - earliest), latest)
        is_credible = (stamps >= earliest - _TOLERANCE) & (stamps <= latest + _TOLERANCE)
        return np.where(is_credible, stamps, placed).astype(np.int64)
