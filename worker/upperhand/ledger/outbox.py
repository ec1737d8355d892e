"""Finishes the outbox entries that their writers have not: they died, or Kafka was away."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

import msgspec

from upperhand.config import Topics
from upperhand.ledger.closing import Closed, Outcomes
from upperhand.ledger.session import Session
from upperhand.ledger.step import settle
from upperhand.streaming.publisher import RecordSet

Publish = Callable[[Sequence[RecordSet]], Awaitable[object]]


async def drain(session: Session, age: int, publish: Publish, topics: Topics) -> None:
    """Returns once Kafka has all that is in the outbox now. Writers get `age` to do it first."""
    ledger = session.mirror.ledger
    waiting = await ledger.undelivered()
    while not await ledger.is_delivered(waiting):
        if not await adopt(session, age, publish, topics):
            await asyncio.sleep(0.05)
        await ledger.clear_delivered()


async def adopt(session: Session, age: int, publish: Publish, topics: Topics) -> int:
    """Settles and publishes, in one write, some entries that are `age` milliseconds old.

    Returns their number.
    """
    mirror, record_sets = session.mirror, []
    entries = await mirror.store.patiently(lambda: mirror.ledger.adopt(age), seen_by="outbox")
    for entry in entries:
        if entry.found is None:
            outcomes = msgspec.msgpack.decode(entry.content, type=Outcomes)
            record_sets += Closed(entry.name, outcomes).record_sets(topics)
        else:
            record_sets += (await settle(session, entry)).record_sets(topics, mirror.numbered)
    if entries:
        await publish(record_sets)
    for entry in entries:
        mirror.ledger.delivered(entry.name)
    return len(entries)
