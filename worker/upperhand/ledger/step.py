"""The batch step, which Kafka, HTTP and recovery all call: append, judge, settle.

Between the append and the settling, the outbox holds the batch and what its records held before.
Judging is a function of those alone, so whoever adopts the entry comes to the same result.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from upperhand.config import Topics
from upperhand.ledger.batch import Envelope, StoredBatch, pack_batch
from upperhand.ledger.chunks import Chunk, tokens_of
from upperhand.ledger.counted import experiments_in, metric_codes
from upperhand.ledger.output import (
    OVERLOADED,
    PAUSED,
    Rosters,
    copies_for_kafka,
    encode,
    keyed_outcomes,
    selections_of,
)
from upperhand.ledger.rules.credit import credit
from upperhand.ledger.rules.events import IMPRESSION, Indices, NewEvents, Records, rows_at
from upperhand.ledger.rules.judge import judge
from upperhand.ledger.rules.verdicts import DECISION, NEVER, STRAY, VERDICT, Judgement, Verdicts
from upperhand.ledger.session import Session
from upperhand.ledger.tickets import add_tickets
from upperhand.ledger.users.credit import credit_users
from upperhand.messages import Selection
from upperhand.runtime.sequences import picked
from upperhand.store.ledger import OutboxEntry, Progress
from upperhand.store.writer import Writer
from upperhand.streaming.publisher import RecordSet


@dataclass(slots=True)
class Output:
    """A settled batch's selections and rejections. Mark `entry` delivered once Kafka has them."""

    entry: str
    batch: StoredBatch
    selections: list[Selection]
    experiments: Indices
    encoded: list[bytes]
    """The selections as their callers get them."""

    def record_sets(self, topics: Topics, rosters: Rosters) -> list[RecordSet]:
        batch, envelope, values = self.batch, self.batch.envelope, self.encoded
        if envelope.over_http and (envelope.echoes or batch.details):
            values = copies_for_kafka(
                self.selections, self.experiments, batch.users, batch.details, rosters
            )
        record_sets, first = [RecordSet(topics.rejected, envelope.rejected)], 0
        record_sets += keyed_outcomes(envelope.unprompted, topics)
        for spread, count in envelope.spreads or [(None, len(values))]:
            own = slice(first, first := first + count)
            keys, headers = envelope.keys[own], envelope.headers[own]
            record_sets.append(RecordSet(topics.selections, values[own], keys, headers, spread))
        return [record_set for record_set in record_sets if record_set.values]


async def commit(
    session: Session,
    writer: Writer,
    new: NewEvents,
    envelope: Envelope | None = None,
    progress: Progress | None = None,
    on_judged: Callable[[Output], None] | None = None,
) -> Output | None:
    """Waits while Redis is away. Raises `LedgerChanged`, or `Stale` if `progress` does not hold.

    Returns None if there is nothing to publish, or if another selector has published it.
    """
    envelope, mirror, capacity = envelope or Envelope(), session.mirror, session.capacity
    batch, is_empty = (
        pack_batch(new, envelope),
        not (new.ids or envelope.rejected or envelope.waiting),
    )
    content = b"" if is_empty else msgspec.msgpack.encode(batch.stored)

    async def append() -> OutboxEntry | None:
        admission = capacity.admit(batch.experiments, batch.needs, len(content), mirror.tallies)
        return await writer.append(
            content, batch.pieces, batch.indexed, batch.earliest, admission, progress or Progress()
        )

    entry = await mirror.store.patiently(append, seen_by=writer.name)
    return entry and await settle(session, entry, batch.stored, on_judged)


async def settle(
    session: Session,
    entry: OutboxEntry,
    batch: StoredBatch | None = None,
    on_judged: Callable[[Output], None] | None = None,
) -> Output:
    """Judges an appended batch, and records the result unless that has been done."""
    mirror, batch = session.mirror, batch or msgspec.msgpack.decode(entry.content, type=StoredBatch)
    records = batch.records(entry.found or b"")
    events, starts, news, ends, texts = records
    before = judge(events, starts, news, mirror.scales, texts).verdicts
    judgement = judge(events, starts, ends, mirror.scales, texts)
    after, is_refused, dropped = judgement.verdicts, None, None
    if entry.refused:
        is_refused = np.zeros(len(starts), np.bool_)
        is_refused[entry.refused] = True
        kept_ends = np.where(is_refused, news, ends)
        after = judge(events, starts, kept_ends, mirror.scales, texts).verdicts
        is_refused = np.repeat(is_refused, ends - starts) & (events["message"] > 0)
        dropped = events["experiment"][is_refused & (events["type"] >= IMPRESSION)].astype(float)

    output = _answer(entry.name, batch, records, judgement, is_refused, session)
    if on_judged:
        on_judged(output)
    chunks, lead = _schedule(batch, records, before, after), _longest_lead(after)
    session.capacity.note_growth(len(after) - len(before), sum(map(len, chunks.values())))
    experiments, envelope = experiments_in(after, session), batch.envelope
    counted, metrics = (session.counted(before), session.counted(after)), metric_codes(experiments)
    changes = credit(*_with_waiting(*counted, envelope), dropped, metrics).encode()
    waiting = envelope.waiting_since, envelope.waiting
    is_first = await mirror.store.patiently(
        lambda: mirror.ledger.settle(entry.name, changes, chunks, lead, waiting), seen_by=entry.name
    )
    # A rebuild takes the counts by user from the checkpoint, since it leaves the users as they are.
    sticky = [experiment for experiment in experiments if experiment.settings.sticky]
    if sticky and is_first and session.logged_before is None:
        await credit_users(session, sticky, events, counted, metrics)
    return output


def _with_waiting(
    before: Verdicts, after: Verdicts, envelope: Envelope
) -> tuple[Verdicts, Verdicts]:
    """A reward by user counts as a stray for as long as it waits."""
    if not envelope.waiting_change:
        return before, after
    numbers, changes = np.array(list(envelope.waiting_change.items())).T
    strays = np.zeros(abs(changes).sum(), VERDICT)
    strays["type"], strays["experiment"] = STRAY, numbers.repeat(abs(changes))
    is_new = (changes > 0).repeat(abs(changes))
    return np.append(before, strays[~is_new]), np.append(after, strays[is_new])


def warm_up() -> None:
    """Compiles the ledger's loops, or loads them from the cache."""
    new = NewEvents.blank(IMPRESSION, ["id"], [None])
    events, starts, _, ends, _ = pack_batch(new, Envelope()).stored.records(b"")
    verdicts = judge(events, starts, ends, np.zeros((1, 2))).verdicts
    credit(verdicts, verdicts)


def _answer(
    entry: str,
    batch: StoredBatch,
    records: Records,
    judgement: Judgement,
    is_refused: np.ndarray | None,
    session: Session,
) -> Output:
    """A request gets the arm of the decision that it belongs to, or else its own draft."""
    count, events, rosters = batch.envelope.answered, records.events, session.mirror.numbered
    if not count:
        return Output(entry, batch, [], records.starts[:0], [])
    places = np.empty(len(batch.ids) + 1, np.int64)
    places[events["message"]] = np.arange(len(events))
    own = places[1 : count + 1]
    owners, chosen, opened = judgement.owners[own], own.copy(), events["time"][own]
    decided = owners >= 0
    chosen[decided] = judgement.verdicts["selection"][owners[decided]]
    opened[decided] = judgement.verdicts["opened"][owners[decided]]

    drawn, users = rows_at(events, chosen), batch.envelope.echoes or batch.users
    slates = records.slates_of(chosen) if drawn["places"].any() else None
    selections = selections_of(drawn, opened, batch.ids, users, slates, rosters)
    for place in (chosen != own).nonzero()[0].tolist():
        selection, roster = selections[place], rosters[drawn["experiment"][place]]
        # A slate that was given without the ledger may have had an arm that is gone.
        others = [roster.numbers.get(shown.arm, 0) for shown in selection.slate or ()]
        if 0 in others or any(map(roster.is_paused, [drawn["arm"][place], *others])):
            selection.arm = selection.propensity = selection.slate = None
            selection.reason = PAUSED
    if is_refused is not None:
        for place in (is_refused[chosen] & decided).nonzero()[0].tolist():
            selections[place].reason = OVERLOADED
    add_tickets(selections, session.control)
    return Output(entry, batch, selections, drawn["experiment"], list(map(encode, selections)))


def _schedule(
    batch: StoredBatch, records: Records, before: Verdicts, after: Verdicts
) -> dict[int, bytes]:
    """Chunks for the decisions that the batch opened, and for records that need a sooner look."""
    events, messages, openers = records.events, records.events["message"], after["opener"]
    is_new = (openers >= 0) & (messages[openers] > 0) & (after["type"] == DECISION)
    places, dues = openers[is_new], after["closes_at"][is_new]
    tokens = tokens_of(events, places)
    if len(after) and after["remind_at"].min() < NEVER:
        was, now = (_first_reminders(verdicts, len(records.starts)) for verdicts in (before, after))
        sooner = (now < was).nonzero()[0]
        places, dues = np.append(places, records.news[sooner]), np.append(dues, now[sooner])
        tokens = np.append(tokens, np.zeros_like(sooner))
    rows = (messages[places] - 1).tolist()
    opening = rows[: np.count_nonzero(is_new)]
    blanks = [None] * (len(rows) - len(opening))
    columns: list[Any] = [batch.users, *map(batch.details.get, ("arms", "exclude", "context"))]
    details: list[Any] = [picked(column, opening) + blanks if column else [] for column in columns]
    experiments, ids = events["experiment"][places].tolist(), picked(batch.ids, rows)
    return Chunk(experiments, ids, tokens.tolist(), *details).by_due(dues)


def _first_reminders(verdicts: Verdicts, records: int) -> Indices:
    first = np.full(records, NEVER)
    np.minimum.at(first, verdicts["record"], verdicts["remind_at"])
    return first


def _longest_lead(verdicts: Verdicts) -> tuple[int, int]:
    """It is rounded up to a power of two, so that the ledger keeps few of them."""
    longest = int((verdicts["opened"] - verdicts["asked"]).max(initial=0))
    return (1 << longest.bit_length(), int(verdicts["closes_at"].max())) if longest else (0, 0)
