"""Closes the decisions that are due, and delivers what was left in the outbox."""

from upperhand.config import Topics
from upperhand.ledger.closing import close_due
from upperhand.ledger.outbox import adopt
from upperhand.ledger.session import Session
from upperhand.runtime.health import health
from upperhand.selector.input_ends import InputEnds
from upperhand.streaming.publisher import Publisher

ABANDONED_AFTER = 5000
# Small enough that a request never waits long behind a closing.
_CLAIM_BYTES = 32 * 1024


class Closer:
    """Two chores, so that a long outbox never holds closing up."""

    def __init__(self, topics: Topics, ends: InputEnds, publisher: Publisher) -> None:
        self._topics, self._ends, self._publish = topics, ends, publisher.publish_patiently

    async def close(self, session: Session) -> None:
        ends = self._ends
        while ends.partitions and (
            closed := await close_due(session, ends.partitions, ends.noted_at, _CLAIM_BYTES)
        ):
            if closed.outcomes:
                await self._publish(closed.record_sets(self._topics))
                session.mirror.ledger.delivered(closed.entry)
            health.beat("close")

    async def adopt(self, session: Session, age: int = ABANDONED_AFTER) -> None:
        while await adopt(session, age, self._publish, self._topics):
            await session.mirror.store.patiently(session.mirror.ledger.clear_delivered, "outbox")
            health.beat("outbox")
