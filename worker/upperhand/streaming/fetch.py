"""What an agent receives."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from operator import attrgetter

from upperhand.streaming.runs import Partition, Run


@dataclass(slots=True)
class Fetch:
    """Runs of several partitions at once. They are acknowledged when the handler returns."""

    runs: dict[Partition, Run]
    seek: Callable[[Partition, int], None]
    """Reads the partition from there next. Its run in this fetch is not acknowledged."""


def in_time_order(
    waiting: dict[Partition, Run], leading: Collection[str], unread: Mapping[Partition, int]
) -> dict[Partition, Run]:
    """Takes from `waiting` all but the records that are newer than a leading topic's backlog.

    No result depends on this. But feedback that overtakes its request has to wait in Redis, and
    that costs several times what it costs to join it in order.
    """
    behind = [
        run.records[-1].timestamp
        for partition, run in waiting.items()
        if partition.topic in leading and run.records and unread[partition]
    ]
    taken = {}
    for partition, run in list(waiting.items()):
        count = len(run.records)
        if behind and partition.topic not in leading:
            count = bisect_right(run.records, min(behind), key=attrgetter("timestamp"))
        if count == len(run.records):
            taken[partition] = waiting.pop(partition)
        elif count:
            taken[partition], waiting[partition] = run.head(count), run.tail(count)
    return taken
