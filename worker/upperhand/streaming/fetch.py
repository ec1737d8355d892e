"""What an agent receives."""

import time
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from operator import attrgetter

from upperhand.streaming.runs import Partition, Run

# A leading partition whose broker is away must not stop the learning.
_LONGEST_HOLD = 1.0
_WORTHWHILE = 64


@dataclass(slots=True)
class Fetch:
    """Runs of several partitions at once. They are acknowledged when the handler returns."""

    runs: dict[Partition, Run]
    seek: Callable[[Partition, int], None]
    """Reads the partition from there next. Its run in this fetch is not acknowledged."""
    held_back: set[Partition] = field(default_factory=set)

    def hold_back(self, partition: Partition, offset: int) -> None:
        """Reads the partition from there again in a while. No other partition waits for it."""
        self.seek(partition, offset)
        self.held_back.add(partition)


class Pace:
    """Waits for enough records to be worth a fetch's fixed cost, or for `longest` seconds."""

    def __init__(self, longest: float) -> None:
        self._longest, self._last, self._wanted = longest, 0.0, 0.0

    def after(self, records: int) -> float:
        now = time.monotonic()
        interval, self._last = now - self._last, now
        # A lone record may be from a caller that waits for each answer before it asks again.
        wanted = interval * _WORTHWHILE / records if records > 1 else 0
        # One thin fetch may only mean that the broker paused, and its callers are late already.
        wait, self._wanted = min(wanted, self._wanted), wanted
        return min(max(wait, self._longest / 3), self._longest)


class TimeOrder:
    """Keeps other topics from overtaking the leading ones in a backlog.

    No result depends on this. But feedback that overtakes its request has to wait in Redis, and
    that costs several times what it costs to join it in order.
    """

    def __init__(self, leading: Collection[str]) -> None:
        self._leading = leading
        self._behind: dict[Partition, int] = {}
        """For each leading partition with more to fetch, the time that it has got to."""
        self._stuck_since: float | None = None

    def take(
        self, waiting: dict[Partition, Run], unread: Iterable[Partition]
    ) -> dict[Partition, Run]:
        """Takes from `waiting` what need wait no longer. `unread` has more to fetch."""
        now = time.monotonic()
        self._behind = {p: self._behind.get(p, 0) for p in unread if p.topic in self._leading}
        moved = [p for p, run in waiting.items() if p in self._behind and run.records]
        for partition in moved:
            self._behind[partition] = waiting[partition].records[-1].timestamp
        self._stuck_since = None if moved or not self._behind else self._stuck_since or now
        if not self._behind or now - (self._stuck_since or now) > _LONGEST_HOLD:
            taken = waiting.copy()
            waiting.clear()
            return taken

        taken, horizon = {}, min(self._behind.values())
        for partition, run in list(waiting.items()):
            count = len(run.records)
            if partition.topic not in self._leading:
                count = bisect_right(run.records, horizon, key=attrgetter("timestamp"))
            if count == len(run.records):
                taken[partition] = waiting.pop(partition)
            elif count:
                taken[partition], waiting[partition] = run.head(count), run.tail(count)
        return taken
