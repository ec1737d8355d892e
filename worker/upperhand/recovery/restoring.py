"""Puts back in a ledger what Kafka shows that it once had: selections and imports."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from upperhand.ledger.capacity import Capacity
from upperhand.ledger.counters import imports
from upperhand.ledger.counters.mirror import Mirror
from upperhand.ledger.outbox import drain
from upperhand.ledger.output import CONCLUDED, OVERLOADED
from upperhand.ledger.partitions import partition_name
from upperhand.ledger.rules.events import PUBLISHED, unpack
from upperhand.ledger.rules.judge import closing_time
from upperhand.ledger.rules.keys import record_keys
from upperhand.ledger.selections import decode_selections, recorded_selections, selection_events
from upperhand.ledger.session import Session
from upperhand.ledger.step import commit
from upperhand.ledger.users.sticky import restore_users
from upperhand.messages import Selection, to_milliseconds
from upperhand.recovery.user_earnings import UserEarnings
from upperhand.store.ledger import LedgerChanged, Progress, Stale
from upperhand.streaming.clients import KafkaClients

BATCH_EVENTS = 4000
"""Redis does nothing else while it appends a batch."""
# A selector that lost nothing may have read on for a moment before another noticed the loss.
_LOOK_BACK = 10_000
_NEWEST = 20


async def reopen(selections: Sequence[Selection], session: Session) -> None:
    """Opens their decisions again, unless the ledger has them or has closed them."""
    for selection in selections:
        if selection.reason == OVERLOADED:
            time = session.overloaded[selection.experiment, selection.id] = to_milliseconds(
                selection.time
            )
            session.overloaded_until = max(session.overloaded_until, time)
    known = [s for s in selections if s.experiment in session.experiments]
    await restore_users([s for s in known if s.reason != CONCLUDED], session)
    known = [s for s in known if not s.reason]
    for first in range(0, len(known), BATCH_EVENTS):
        while True:
            with suppress(Stale):  # another selector has closed more meanwhile
                await _reopen_unclosed(known[first : first + BATCH_EVENTS], session)
                break
            await session.mirror.refresh()


async def _reopen_unclosed(selections: Sequence[Selection], session: Session) -> None:
    closed_before = session.mirror.closed_before
    dues = [_closing_time_of(selection, session) for selection in selections]
    if own := [s for s, due in zip(selections, dues, strict=True) if due >= closed_before]:
        new = await selection_events(PUBLISHED, own, session)
        progress = Progress(due_from=min(due for due in dues if due >= closed_before))
        if output := await commit(session, session.from_kafka, new, progress=progress):
            session.mirror.ledger.delivered(output.entry)


def _closing_time_of(selection: Selection, session: Session) -> int:
    opened = to_milliseconds(selection.time)
    window = session.experiments[selection.experiment].record.window_at(opened)
    return int(closing_time(opened + window))


async def finish_replaced(clients: KafkaClients, session: Session, name: str) -> None:
    """Publishes the outbox of the ledger with this name, if the session's has taken its place.

    Its requests will be read again. Call this before `reopen_recent`, or they get a second arm.
    """
    if name != session.mirror.ledger.name:
        # Whoever discards a ledger has published its outbox first.
        with suppress(LedgerChanged):
            mirror = await Mirror.load(session.mirror.store, name)
            old = Session(mirror, session.control, session.clock, Capacity(0))
            async with clients.publisher() as publisher:
                await drain(old, 0, publisher.publish, clients.config.topics)


async def reopen_recent(clients: KafkaClients, session: Session) -> None:
    """Requests will be read again, and must get the arms that their visitors were shown."""
    config, times = clients.config, await session.mirror.ledger.read_through()
    async with clients.reader() as reader:
        names = map(partition_name, await reader.partitions(config.input_topics))
        since = min((times[name] for name in names if name in times), default=0) - _LOOK_BACK
        async for _, records in reader.scan_topic(config.topics.selections, since):
            await reopen(decode_selections(records), session)


async def restore_sticky_users(clients: KafkaClients, session: Session) -> None:
    """Gives each sticky user the arm of their last selection, and what they have earned on it."""
    lasts = {
        name: e.settings.sticky for name, e in session.experiments.items() if e.settings.sticky
    }
    if lasts:
        since = session.clock() - round(1000 * max(lasts.values()))
        async with clients.reader() as reader:
            async for _, records in reader.scan_topic(clients.config.topics.selections, since):
                found = decode_selections(records)
                if own := [s for s in found if s.experiment in lasts and s.reason != CONCLUDED]:
                    await restore_users(own, session, are_counted=True)
            earnings = UserEarnings(session, lasts)
            async for _, records in reader.scan_topic(clients.config.topics.outcomes, since):
                for record in records:
                    earnings.add(record)
        await earnings.restore()


async def lacks_newest_selections(clients: KafkaClients, session: Session) -> bool:
    """A ledger that has gone back has lost its newest decisions first."""
    async with clients.reader() as reader:
        partitions = await reader.partitions([clients.config.topics.selections])
        first, end = await reader.start_offsets(partitions), await reader.end_offsets(partitions)
        start = {key: max(first[key], end[key] - _NEWEST) for key in partitions}
        newest = [s async for _, run in reader.scan(start, end) for s in recorded_selections(run)]
    mirror = session.mirror
    newest = [selection for selection in newest if selection.experiment in mirror.rosters]
    numbers = [mirror.rosters[selection.experiment].number for selection in newest]
    keys = record_keys(numbers, (selection.id for selection in newest))
    records = unpack(keys.experiments, await mirror.ledger.read(keys.joined))
    missing = (records.starts == records.ends)[keys.of_rows].nonzero()[0].tolist()
    return any(to_milliseconds(newest[at].time) >= mirror.closed_before for at in missing)


async def restore_imports(clients: KafkaClients, session: Session) -> None:
    """Sets the imported totals from the log, where the ledger has fewer imports than Kafka."""
    mirror = session.mirror
    for name, record in session.control.state.imports.items():
        wanted = max(record.count, 1)
        while name in mirror.rosters and (turn := await imports.next_turn(mirror, name)) < wanted:
            # In a thread, since Arrow is slow to import and a log may be long.
            totals = await asyncio.to_thread(_imported_totals, clients, name, session.clock())
            await imports.set_imported(mirror, name, turn, totals, {}, turns=wanted - turn)


def _imported_totals(clients: KafkaClients, name: str, now: int) -> imports.Sums:
    from upperhand.evaluation.arrays import imported_totals
    from upperhand.log import read_log

    columns = "arm", "reward", "imported", "unprompted", "position"
    log = asyncio.run(read_log(clients, name, columns, clock=lambda: now))
    return imported_totals(log.filter(log["imported"]))
