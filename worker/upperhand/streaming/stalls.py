"""Notices partitions that the consumer holds but cannot read, while it reads the others."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from upperhand.runtime.health import Health, health
from upperhand.streaming.runs import Partition

STALLED_AFTER = 30.0
"""In seconds. A change of leader takes less."""
LONGEST_TRANSACTION = 15 * 60.0
"""A broker's default for transaction.max.timeout.ms, after which it should have aborted one."""


class FetchState(NamedTuple):
    """How far a partition has been fetched. A field is None until a broker has said."""

    position: int | None
    committed_end: int | None
    """The offset of the oldest open transaction, else the end."""
    end: int | None
    answer: object
    """Differs for each answer from the partition's leader."""


@dataclass(slots=True)
class _Progress:
    """A partition's state when it last moved, and the error that it has had since."""

    state: FetchState
    time: float
    error: str | None = None


class StallWatch:
    """Fails /readyz, and logs why, for each topic that has a stalled partition or is missing."""

    def __init__(self, health: Health = health, now: Callable[[], float] = time.monotonic) -> None:
        self._health, self._now = health, now
        self._progress: dict[Partition, _Progress] = {}
        self._errors: dict[Partition, str] = {}
        self._missing: set[str] = set()
        self._reported: set[str] = set()

    def note_error(self, partition: Partition, error: BaseException) -> None:
        self._errors[partition] = str(error) or type(error).__name__

    def check(self, states: Mapping[Partition, FetchState], missing: Collection[str] = ()) -> None:
        """`states` has the partitions that are waiting for their leaders, and not for us."""
        now, earlier, self._progress = self._now(), self._progress, {}
        # A broker may not know of a new topic yet, so one look is not enough.
        gone, self._missing = self._missing.intersection(missing), set(missing)
        causes = dict.fromkeys(gone, "it does not exist, or the account may not see it")
        # An outage of the whole cluster is reported once, and not again for each topic.
        for partition, state in states.items() if self._health.is_up("Kafka") else ():
            progress = earlier.get(partition)
            if progress is None or _has_moved(progress.state, state):
                progress = _Progress(state, now)
            progress.error = self._errors.get(partition, progress.error)
            self._progress[partition] = progress
            if cause := _cause(progress, state, now - progress.time):
                causes.setdefault(partition.topic, f"partition {partition.partition} {cause}")
        self._errors.clear()
        for topic in self._reported - causes.keys():
            self._health.up(f"the topic {topic}")
        for topic, cause in causes.items():
            self._health.down(f"the topic {topic}", cause)
        self._reported = set(causes)


def _has_moved(before: FetchState, state: FetchState) -> bool:
    is_at_end = (state.position or 0) >= (state.end or 0)
    return state.position != before.position or (is_at_end and state.answer != before.answer)


def _cause(progress: _Progress, state: FetchState, seconds: float) -> str | None:
    at = f"at offset {state.position}"
    is_answered = state.answer != progress.state.answer
    if is_answered and state.position == state.committed_end != state.end:
        if seconds > LONGEST_TRANSACTION:
            return f"is held {at} by an open transaction; see kafka-transactions.sh find-hanging"
    elif progress.error:
        return f"cannot be read {at}: {progress.error}"
    elif seconds > STALLED_AFTER:
        return f"has had no records or answer from its leader for {STALLED_AFTER:.0f} s"
    return None
