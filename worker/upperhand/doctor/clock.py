"""Compares this machine's clock with the broker's, by the stamps on what a selector writes."""

import asyncio
import time

from upperhand.doctor.finding import Finding
from upperhand.runtime.clock import Clock, milliseconds
from upperhand.streaming.broker_clock import LARGE_ERROR, PROBE_EVERY, describe_skew
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.reader import Offsets, Reader
from upperhand.streaming.runs import LOG_APPEND_TIME

_POLL_EVERY = 0.05


async def check_clock(
    clients: KafkaClients, selector_runs: bool, wall: Clock = milliseconds
) -> Finding:
    """Kafka tells its time only to those who write, so this waits for a selector to do so."""
    topics = clients.config.topics
    patience = PROBE_EVERY / 1000 + 3 if selector_runs else 0
    async with clients.reader() as reader:
        partitions = await reader.partitions([topics.models, topics.selections])
        deadline, asked = time.monotonic() + patience, wall()
        before = ends = await reader.end_offsets(partitions)
        earliest = asked
        while ends == before and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_EVERY)
            earliest, asked = asked, wall()
            ends = await reader.end_offsets(partitions)
        latest, stamp = wall(), await _newest_stamp(reader, ends)

    # Any stamp shows a clock that is behind it. Only a fresh one can show a clock that is ahead.
    is_fresh = ends != before and stamp > 0
    skew = min(latest - stamp, max(earliest - stamp, 0) if is_fresh else 0)
    if abs(skew) > LARGE_ERROR:
        remedy = "Run NTP here and on the brokers. No count depends on this machine's clock."
        return Finding("warning", "clock", describe_skew(skew), remedy)
    if is_fresh:
        return Finding("ok", "clock", "within a second of the broker's")
    return Finding("ok", "clock", "not compared with the broker's, which needs a running selector")


async def _newest_stamp(reader: Reader, ends: Offsets) -> int:
    last = {partition: end - 1 for partition, end in ends.items() if end}
    records = [record async for _, found in reader.scan(last, ends) for record in found]
    return max((r.timestamp for r in records if r.timestamp_type == LOG_APPEND_TIME), default=0)
