"""The wall clock, in Kafka's unit."""

import time


def milliseconds() -> int:
    return time.time_ns() // 1_000_000
