"""Closes the decisions that are due, and publishes what a dead selector left in the outbox."""

from upperhand.config import Config
from upperhand.runtime.clock import milliseconds
from upperhand.runtime.errors import Unreachable
from upperhand.runtime.health import health
from upperhand.selector.fences import name_of
from upperhand.selector.output import parcels_of_entry
from upperhand.selector.session import Session
from upperhand.selector.watermarks import Watermarks
from upperhand.store import outbox
from upperhand.streaming.publisher import Publisher
from upperhand.streaming.reader import Reader

_ABANDONED_AFTER = 5000
# Small enough that a request never waits long behind a closing.
_CLAIM_BYTES = 16 * 1024


def clock_margin(config: Config) -> int:
    """Allows for a broker whose clock is behind ours, or which is slow to replicate a record."""
    shortest = min((experiment.window for experiment in config.experiments.values()), default=0)
    return min(max(round(shortest * 1000 / 50), 250), 10_000)


class Closer:
    def __init__(
        self, config: Config, reader: Reader, publisher: Publisher, watermarks: Watermarks
    ) -> None:
        self._config, self._reader = config, reader
        self._publisher, self._watermarks = publisher, watermarks
        self.partitions: list[str] = []
        self.noted_at, self._margin = 0, clock_margin(config)
        self.closed_before = milliseconds()

    async def note_ends(self, _: Session) -> None:
        now, topics = milliseconds(), self._config.input_topics
        try:
            partitions = await self._reader.partitions(topics)
            if missing := set(topics) - {partition.topic for partition in partitions}:
                raise Unreachable(f"the topic {min(missing)} does not exist")
            await self._watermarks.note(now - self._margin, self._reader.end_offsets(partitions))
        except Unreachable as error:
            health.down("Kafka", str(error), seen_by="closing")
        else:
            health.up("Kafka", seen_by="closing")
            self.partitions, self.noted_at = list(map(name_of, partitions)), now

    async def close(self, session: Session) -> None:
        await self._close_due(session)
        await session.closing.clear_delivered()
        await self._adopt(session)

    async def _close_due(self, session: Session) -> None:
        while self.partitions:
            claim = await session.closing.claim(self.partitions, self.noted_at, _CLAIM_BYTES)
            self.closed_before = claim.before or self.closed_before
            if not claim.chunks:
                return
            if entry := await session.closing.close(claim):
                await self._publish(session, entry)
            health.beat("close")

    async def _adopt(self, session: Session) -> None:
        store, before = session.mirror.store, milliseconds() - _ABANDONED_AFTER
        for name in await store.patiently(lambda: outbox.names_before(store, before), "outbox"):
            entry = await store.patiently(lambda: outbox.read_entry(store, name), "outbox")  # noqa: B023
            if entry:
                await session.freshen("outbox")
                await self._publish(session, entry)
                await session.closing.clear_delivered()

    async def _publish(self, session: Session, entry: outbox.Entry) -> None:
        parcels = parcels_of_entry(entry, session.mirror.numbered, self._config.topics)
        await self._publisher.publish_patiently(parcels)
        session.closing.delivered(entry)
