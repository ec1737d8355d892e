"""Passes HTTP feedback on to the input topics. Concurrent calls share one write to Kafka."""

import asyncio
from collections.abc import Sequence
from zlib import crc32

from upperhand.config import Config
from upperhand.ledger.output import encode
from upperhand.messages import Impression, Reward
from upperhand.runtime.errors import Unreachable
from upperhand.runtime.health import health
from upperhand.streaming.publisher import Publisher, RecordSet

_DEADLINE = 5.0


class Forwarder:
    """Gathers the feedback of concurrent calls, and tells each when Kafka has it."""

    def __init__(self, config: Config, publisher: Publisher) -> None:
        self._publisher, self._spreads = publisher, config.kafka.partitions
        self._gathered: dict[tuple[str, int], list[bytes]] = {}
        self._confirmed: asyncio.Future[str | None] = asyncio.Future()
        self._wanted = asyncio.Event()

    async def send(self, topic: str, messages: Sequence[Impression | Reward]) -> None:
        """Returns once Kafka has them. After `Unreachable` it may have some of them."""
        if not health.is_up("Kafka"):
            raise Unreachable("Kafka is away; nothing was sent")
        for message in messages:
            # One partition for an id keeps its order, which "the latest rating" needs.
            spread = crc32(str(message.id or message.user).encode()) % self._spreads
            self._gathered.setdefault((topic, spread), []).append(encode(message))
        self._wanted.set()
        if failure := await self._confirmed:
            raise Unreachable(failure)

    async def forward_forever(self) -> None:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            gathered, confirmed = self._gathered, self._confirmed
            self._gathered, self._confirmed = {}, asyncio.Future()
            record_sets = [
                RecordSet(topic, values, spread=at) for (topic, at), values in gathered.items()
            ]
            failure: str | None = "Kafka did not confirm in time"
            try:
                async with asyncio.timeout(_DEADLINE):
                    await self._publisher.publish(record_sets)
                failure = None
            except (Unreachable, TimeoutError) as error:
                failure = str(error) or failure
            finally:
                if not confirmed.done():
                    confirmed.set_result(failure)
