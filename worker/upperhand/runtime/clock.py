"""Time in Kafka's unit, milliseconds since 1970. Code that goes by time is passed a `Clock`."""

import time
from collections.abc import Callable

Clock = Callable[[], int]


def milliseconds() -> int:
    """This machine's wall clock. Nothing that is counted may depend on it."""
    return time.time_ns() // 1_000_000
