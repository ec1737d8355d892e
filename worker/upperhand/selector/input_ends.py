"""Watches where the input partitions end, and which topics they belong to."""

import time

from upperhand.config import Config
from upperhand.inputs.arrivals import Arrivals
from upperhand.ledger.partitions import closing_margin, partition_name
from upperhand.ledger.session import Session
from upperhand.runtime.errors import Unreachable
from upperhand.runtime.health import health
from upperhand.selector.watermarks import Watermarks
from upperhand.streaming.broker_clock import BrokerClock
from upperhand.streaming.reader import Offsets, Reader
from upperhand.streaming.runs import Partition


class InputEnds:
    """Each look tells the watermarks what must be read by when, and dates the records before it."""

    def __init__(self, config: Config, reader: Reader, clock: BrokerClock) -> None:
        self._topics, self._reader, self._clock = config.input_topics, reader, clock
        self.watermarks, self.arrivals = Watermarks(), Arrivals(clock)
        self.partitions: list[str] = []
        self.noted_at = 0
        """When these were all the partitions."""
        self.topic_ids = self.arrivals.topic_ids
        self._ids_checked_at = -float("inf")

    async def note(self, session: Session) -> None:
        try:
            await self._clock.sync()
            now, partitions = self._clock(), await self._reader.partitions(self._topics)
            if missing := set(self._topics) - {partition.topic for partition in partitions}:
                raise Unreachable(f"the topic {min(missing)} does not exist")
            await self.watermarks.note(now - closing_margin(session), self._look(partitions, now))
        except Unreachable as error:
            health.down("Kafka", str(error), seen_by="closing")
        else:
            health.up("Kafka", seen_by="closing")
            self.partitions, self.noted_at = list(map(partition_name, partitions)), now

    async def _look(self, partitions: list[Partition], now: int) -> Offsets:
        ends = await self._reader.end_offsets(partitions)
        # Afterwards, so that the end of a new topic is never taken for that of the old one.
        await self.check_ids()
        for partition, end in ends.items():
            self.arrivals.note(partition, end, self._clock(), last=now)
        return ends

    async def check_ids(self, unless_newer_than: float = 0.0) -> None:
        """The argument is an age in seconds. Raises `Unreachable`."""
        if (started := time.monotonic()) - self._ids_checked_at >= unless_newer_than:
            self.arrivals.note_topics(await self._reader.topic_ids(self._topics))
            self._ids_checked_at = started
