"""A batch of events as it is appended, with all that is needed to finish it from the outbox."""

from operator import add
from typing import NamedTuple

import msgspec
import numpy as np

from upperhand.ledger.capacity import needs_of
from upperhand.ledger.rules.events import (
    IMPRESSION,
    PLACE,
    REWARD,
    Details,
    Indices,
    NewEvents,
    Records,
    pack,
    unpack,
)
from upperhand.ledger.rules.keys import record_keys
from upperhand.ledger.rules.verdicts import NEVER
from upperhand.ledger.users.index import index_entries
from upperhand.runtime.sequences import count_each, picked
from upperhand.store.writer import IndexEntries, Pieces


class Envelope(msgspec.Struct, omit_defaults=True):
    """What a batch's output needs besides the verdicts."""

    answered: int = 0
    """How many of the first events are requests that get a selection."""
    over_http: bool = False
    echoes: list[str | None] = []
    """The requests' users, where the events have lost those who were erased."""
    keys: list[bytes | None] = []
    headers: list[list[tuple[str, bytes | None]]] = []
    spreads: list[tuple[int | None, int]] = []
    """Where there are keys: the requests' partition numbers, and how many in a row have each."""
    rejected: list[bytes] = []
    unprompted: dict[str, list[bytes]] = {}
    """The outcomes of the ratings with no decision, by experiment."""
    waiting: bytes = b""
    """Rewards by user that wait for their decisions to be known, as another `StoredBatch`."""
    waiting_since: int = 0
    waiting_change: dict[int, int] = {}
    """How many more of those each experiment has after this batch."""


class StoredBatch(msgspec.Struct, omit_defaults=True):
    """An outbox entry's content. The lists have an item for each message."""

    events: bytes
    layout: bytes
    """Each record's experiment, where the records end, and the order of the messages in them."""
    ids: list[str]
    users: list[str | None]
    envelope: Envelope
    details: Details = {}

    def records(self, found: bytes | None) -> Records:
        """None stands for records that held nothing before."""
        numbers = np.frombuffer(bytearray(self.layout), np.int64)
        count = (len(numbers) - len(self.ids)) // 2
        experiments, ends = numbers[:count], numbers[count : 2 * count + 1]
        found = bytes(count - 1) if found is None else found
        return unpack(experiments, found, self.events, ends, numbers[2 * count + 1 :])


class PackedBatch(NamedTuple):
    """A batch that is ready for `Writer.append`. The arrays have an item for each record."""

    stored: StoredBatch
    pieces: Pieces
    experiments: Indices
    needs: Indices
    earliest: int
    indexed: IndexEntries


def pack_batch(new: NewEvents, envelope: Envelope) -> PackedBatch:
    events = new.events
    keys, experiments, records = record_keys(events["experiment"], new.ids)
    order, counts = records.argsort(kind="stable"), np.bincount(records)
    packed, ends = pack(events, order, counts, _attach_texts(new))
    needs = np.zeros_like(experiments)
    np.maximum.at(needs, records, needs_of(events))
    layout = np.concatenate([experiments, ends, order]).tobytes()
    details = {name: column for name, column in new.details.items() if name != "slate"}
    earliest = (events["time"] - events["lead"]).min(initial=envelope.waiting_since or NEVER)
    return PackedBatch(
        StoredBatch(packed, layout, new.ids, new.users, envelope, details),
        Pieces(keys, packed, ends.tolist()),
        experiments,
        needs,
        int(earliest),
        index_entries(events, new.ids, records),
    )


def set_waiting(envelope: Envelope, rewards: NewEvents) -> None:
    if rewards.ids:
        packed = pack_batch(rewards, Envelope())
        envelope.waiting = msgspec.msgpack.encode(packed.stored)
        envelope.waiting_since = packed.earliest
        envelope.waiting_change = dict(count_each(rewards.events["experiment"].tolist()))


def _attach_texts(new: NewEvents) -> bytes:
    """Feedback has no row in a chunk, so its record has its user and context. It has slates too."""
    events, contexts, slates = new.events, new.details.get("context"), new.details.get("slate")
    is_feedback = (events["type"] == IMPRESSION) | (events["type"] == REWARD)
    places = (is_feedback | bool(slates)).nonzero()[0]
    users = picked(new.users, rows := places.tolist())
    if not (rows and (any(users) or contexts or slates)):
        return b""
    own = is_feedback[places].tolist()
    pairs = zip(users, own, strict=True)
    texts = [user.encode() if user and is_own else b"" for user, is_own in pairs]
    if contexts:
        pairs = zip(picked(contexts, rows), own, strict=True)
        parts = [context if context and is_own else b"" for context, is_own in pairs]
        events["context"][places], texts = list(map(len, parts)), list(map(add, texts, parts))
    if slates:
        parts = [slate or b"" for slate in picked(slates, rows)]
        events["places"][places] = np.array(list(map(len, parts))) // PLACE.itemsize
        texts = list(map(add, texts, parts))
    lengths = np.array(list(map(len, texts)))
    events["text_at"][places], events["text"][places] = lengths.cumsum() - lengths, lengths
    return b"".join(texts)
