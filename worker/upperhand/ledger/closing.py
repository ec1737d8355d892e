"""Closes what is due: its records leave the ledger, and its pulls become outcomes."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from upperhand.config import Topics
from upperhand.ledger.chunks import TOKEN_BITS, Chunk, tokens_of
from upperhand.ledger.counted import experiments_in, metric_codes, metrics_of
from upperhand.ledger.counters.facets import metric_code
from upperhand.ledger.output import encode, keyed_outcomes, outcomes_of
from upperhand.ledger.rules.credit import credit_closing
from upperhand.ledger.rules.events import INDEXED, Indices, Records, pack, rows_at, unpack
from upperhand.ledger.rules.judge import judge
from upperhand.ledger.rules.keys import record_keys
from upperhand.ledger.rules.verdicts import METRIC, NEVER, Judgement, Verdicts
from upperhand.ledger.session import Session
from upperhand.ledger.users.index import index_entries
from upperhand.ledger.users.matching import match_waiting
from upperhand.messages import Outcome
from upperhand.runtime.sequences import picked
from upperhand.store.ledger import Claim
from upperhand.store.writer import Pieces
from upperhand.streaming.publisher import RecordSet

Outcomes = dict[str, list[bytes]]
"""For each experiment, as JSON. This is what the outbox holds of a closing."""


class Closed(NamedTuple):
    """One closing's output. Mark `entry` delivered once Kafka has it."""

    entry: str
    outcomes: Outcomes

    def record_sets(self, topics: Topics) -> list[RecordSet]:
        return keyed_outcomes(self.outcomes, topics)


async def close_due(
    session: Session, partitions: Sequence[str], as_of: int, most_bytes: int
) -> Closed | None:
    """Closes about `most_bytes` of chunks, or returns None if nothing is due.

    `as_of` is when these were all the input partitions.
    """
    mirror, writer = session.mirror, session.closing
    patiently, ledger = mirror.store.patiently, mirror.ledger
    claim = await patiently(lambda: ledger.claim(partitions, as_of, most_bytes), writer.name)
    if claim.waiting:
        await match_waiting(session, claim)
    if not claim.chunks:
        return Closed("", {}) if claim.waiting else None
    rows, postponed, entry = Chunk.decode(claim.chunks), Chunk(), writer.next_entry
    while True:
        keys, experiments, row_records = record_keys(rows.experiments, rows.ids)
        found = await patiently(lambda: ledger.read(keys), writer.name)  # noqa: B023
        closing = _Closing(session, claim, rows, row_records, unpack(experiments, found))
        outcomes = closing.outcomes()
        changed = await closing.write(keys, found, outcomes, postponed)
        if changed is None:
            return Closed(entry, outcomes)
        # A record that keeps growing must not hold the others up, so it goes back in the queue.
        was, now = closing.records, unpack(experiments, changed)
        grew = ((was.ends - was.starts) != (now.ends - now.starts))[row_records]
        postponed = Chunk.joined([postponed, rows.only(grew.nonzero()[0].tolist())])
        rows = rows.only((~grew).nonzero()[0].tolist())


class _Closing:
    """The verdicts on some records, and which of them close now."""

    def __init__(
        self, session: Session, claim: Claim, rows: Chunk, row_records: Indices, records: Records
    ) -> None:
        self._session, self._claim, self._rows, self.records = session, claim, rows, records
        events, scales = records.events, session.mirror.scales
        self._judgement: Judgement = judge(
            events, records.starts, records.ends, scales, records.texts
        )
        verdicts, self._row_records = self._judgement.verdicts, row_records
        self._rows_of, has_row = self._find_rows(verdicts, row_records)
        # A selected decision closes only through its own row, which holds its user and lists.
        self._closes = (verdicts["closes_at"] < claim.before) & (has_row | (verdicts["opener"] < 0))

    def _find_rows(self, verdicts: Verdicts, row_records: Indices) -> tuple[Indices, np.ndarray]:
        """A row of each verdict's record, and whether that is the row of the verdict's opener."""
        openers = verdicts["opener"]
        tokens = np.where(openers < 0, 0, tokens_of(self.records.events, openers))
        wanted = verdicts["record"] << TOKEN_BITS | tokens
        offered = row_records << TOKEN_BITS | np.array(self._rows.openers, np.int64)
        order = offered.argsort(kind="stable")
        any_row = np.empty(len(self.records.starts), np.int64)
        any_row[row_records] = np.arange(len(row_records))
        rows = order.take(offered[order].searchsorted(wanted), mode="clip")
        has_row = offered[rows] == wanted
        return np.where(has_row, rows, any_row[verdicts["record"]]), has_row

    def outcomes(self) -> Outcomes:
        session, verdicts = self._session, self._judgement.verdicts
        is_logged = verdicts["pulled"] > 0
        places = (self._closes & is_logged & session.is_unlogged(verdicts)).nonzero()[0]
        if not len(places):
            return {}
        places = places[verdicts["experiment"][places].argsort(kind="stable")]
        verdicts, rows = rows_at(verdicts, places), self._rows.only(self._rows_of[places].tolist())
        self._complete(verdicts, rows)
        rosters = session.mirror.numbered
        outcomes = outcomes_of(verdicts, self.records.events, rows, rosters)
        self._add_metrics(outcomes, places)
        values = list(map(encode, outcomes))
        numbers, firsts = np.unique(verdicts["experiment"], return_index=True)
        spans = zip(numbers.tolist(), firsts.tolist(), [*firsts[1:].tolist(), None], strict=True)
        return {rosters[number].name: values[first:end] for number, first, end in spans}

    def _complete(self, verdicts: Verdicts, rows: Chunk) -> None:
        """Gives the rows what feedback has said in place of a request, and hides erased users."""
        users = rows.users or [None] * len(verdicts)
        if len(own := (verdicts["opener"] < 0).nonzero()[0]):
            rows.context = rows.context or [None] * len(verdicts)
            contexts = self.records.contexts_of(verdicts["named"][own])
            # These rows are reminders, or other decisions'.
            for place, context in zip(own.tolist(), contexts, strict=True):
                users[place], rows.context[place] = None, context
                for lists in filter(None, (rows.arms, rows.exclude)):
                    lists[place] = None
        named = (verdicts["shown_to"] >= 0).nonzero()[0]
        lacking = [place for place in named.tolist() if not users[place]]
        shown_to = self.records.users_of(verdicts["shown_to"][lacking])
        for place, user in zip(lacking, shown_to, strict=True):
            users[place] = user
        rows.users = self._session.without_erased(users)
        if rows.users is not users and rows.context:
            columns = zip(rows.context, users, rows.users, strict=True)
            rows.context = [context if was == now else None for context, was, now in columns]

    def _add_metrics(self, outcomes: list[Outcome], places: Indices) -> None:
        """`places` are the outcomes' among the verdicts."""
        verdicts = self._judgement.verdicts
        experiments = {
            e.name: e for e in experiments_in(verdicts, self._session) if e.settings.metrics
        }
        if not experiments:
            return
        is_metric = verdicts["type"] == METRIC
        earned = {
            (p, m): r for p, m, r in verdicts[["parent", "metric", "reward"]][is_metric].tolist()
        }
        codes = {
            name: [(m, metric_code(m), since) for m, since in metrics_of(experiment).items()]
            for name, experiment in experiments.items()
        }
        times = verdicts["opened"][places].tolist()
        for outcome, place, opened in zip(outcomes, places.tolist(), times, strict=True):
            outcome.metrics = {
                name: earned.get((place, code), 0.0)
                for name, code, since in codes.get(outcome.experiment, ())
                if opened >= since
            } or None

    async def write(
        self, keys: bytes, found: bytes, outcomes: Outcomes, postponed: Chunk
    ) -> bytes | None:
        session, records, (verdicts, owners, is_idle) = self._session, self.records, self._judgement
        closing = session.counted(rows_at(verdicts, self._closes))
        changes = credit_closing(closing, metric_codes(experiments_in(closing, session))).encode()
        kept = np.empty(0, np.int64)
        # A later claim may reach less far than this one. It would drop these rows unclosed.
        again = np.full(len(postponed.ids), self._claim.before - 1)
        rests, chunks = Pieces(keys), postponed.by_due(again)
        if not self._closes.all():
            kept = ((owners >= 0) & ~self._closes[owners] & ~is_idle).nonzero()[0]
            counts = np.bincount(verdicts["record"][owners[kept]], minlength=len(records.starts))
            packed, ends = pack(records.events, kept, counts, records.texts)
            rests, chunks = Pieces(keys, packed, ends.tolist()), chunks | self._reminders()
        unindexed = self._unindexed(kept)
        stored = msgspec.msgpack.encode(outcomes) if outcomes else b""
        return await session.mirror.store.patiently(
            lambda: session.closing.close(
                self._claim, found, rests, changes, chunks, stored, unindexed
            ),
            seen_by=session.closing.name,
        )

    def _unindexed(self, kept: Indices) -> list[bytes]:
        """The index's entries of the events that leave their records."""
        events, starts, _, ends, _ = self.records
        if not (events["flags"] & INDEXED).any():
            return []
        rows = np.empty(len(starts), np.int64)
        rows[self._row_records] = np.arange(len(self._row_records))
        rows = rows.repeat(ends - starts)
        ids = picked(self._rows.ids, rows.tolist())
        staying = index_entries(rows_at(events, kept), picked(ids, kept.tolist()), kept).entries
        return list(set(index_entries(events, ids, rows).entries).difference(staying))

    def _reminders(self) -> dict[int, bytes]:
        """For the records in which something is left that no chunk of its own will close."""
        verdicts = self._judgement.verdicts
        left = (~self._closes & (verdicts["opener"] < 0)).nonzero()[0]
        first, rows = np.full(len(self.records.starts), NEVER), np.empty_like(self.records.starts)
        np.minimum.at(first, verdicts["record"][left], verdicts["closes_at"][left])
        rows[verdicts["record"][left]] = self._rows_of[left]
        own = rows[first < NEVER].tolist()
        experiments, ids = picked(self._rows.experiments, own), picked(self._rows.ids, own)
        return Chunk(experiments, ids, [0] * len(own)).by_due(first[first < NEVER])
