"""A batch of events as it is appended, with all that is needed to finish it from the outbox."""

from itertools import accumulate
from typing import NamedTuple

import msgspec
import numpy as np

from upperhand.ledger.capacity import needs_of
from upperhand.ledger.events import (
    IMPRESSION,
    Indices,
    Lists,
    NewEvents,
    Records,
    pack,
    unpack,
)
from upperhand.ledger.keys import record_keys
from upperhand.runtime.sequences import picked
from upperhand.store.writer import Pieces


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


class StoredBatch(msgspec.Struct, omit_defaults=True):
    """An outbox entry's content. The lists have an item for each message."""

    events: bytes
    layout: bytes
    """Each record's experiment, where the records end, and the order of the messages in them."""
    ids: list[str]
    users: list[str | None]
    envelope: Envelope
    arms: Lists | None = None
    exclude: Lists | None = None

    def records(self, found: bytes) -> Records:
        numbers = np.frombuffer(bytearray(self.layout), np.int64)
        count = (len(numbers) - len(self.ids)) // 2
        experiments, ends = numbers[:count], numbers[count : 2 * count + 1]
        return unpack(experiments, found, self.events, ends, numbers[2 * count + 1 :])


class PackedBatch(NamedTuple):
    """A batch that is ready for `Writer.append`. The arrays have an item for each record."""

    stored: StoredBatch
    pieces: Pieces
    experiments: Indices
    needs: Indices
    earliest: int


def pack_batch(new: NewEvents, envelope: Envelope) -> PackedBatch:
    events = new.events
    keys, experiments, records = record_keys(events["experiment"], new.ids)
    order, counts = records.argsort(kind="stable"), np.bincount(records)
    packed, ends = pack(events, order, counts, _attach_users(new))
    needs = np.zeros_like(experiments)
    np.maximum.at(needs, records, needs_of(events))
    layout = np.concatenate([experiments, ends, order]).tobytes()
    return PackedBatch(
        StoredBatch(packed, layout, new.ids, new.users, envelope, new.arms, new.exclude),
        Pieces(keys, packed, ends.tolist()),
        experiments,
        needs,
        int(events["time"].min()) if len(events) else 0,
    )


def _attach_users(new: NewEvents) -> bytes:
    """An impression carries its user in the record, since it has no row in a chunk."""
    places = np.flatnonzero(new.events["type"] == IMPRESSION)
    if not any(users := picked(new.users, places.tolist())):
        return b""
    texts = [user.encode() if user else b"" for user in users]
    ends = np.array([0, *accumulate(map(len, texts))])
    new.events["text_at"][places], new.events["text"][places] = ends[:-1], np.diff(ends)
    return b"".join(texts)
