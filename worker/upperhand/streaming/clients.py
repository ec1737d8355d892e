"""The way to Kafka that other code is handed, so that a test can hand it another."""

from typing import Literal

from upperhand.config import Config
from upperhand.streaming.broker_clock import BrokerClock
from upperhand.streaming.publisher import Publisher
from upperhand.streaming.reader import Reader
from upperhand.streaming.topics import ensure_topics


class KafkaClients:
    """Makes clients for one configuration. Each client connects when it is entered."""

    def __init__(self, config: Config) -> None:
        self.config = config

    def reader(self, *, committed_only: bool = True) -> Reader:
        return Reader(self.config, committed_only=committed_only)

    def publisher(self, compression: Literal["gzip", "zstd"] = "gzip") -> Publisher:
        return Publisher(self.config, compression)

    def clock(self) -> BrokerClock:
        """Enter it only once the topics exist."""
        return BrokerClock(self)

    async def ensure_topics(self, window: float | None = None) -> None:
        """`window` is the longest window in seconds, if that may not be the file's."""
        await ensure_topics(self.config, window)
