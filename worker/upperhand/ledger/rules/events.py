"""What can happen under a decision's id, as rows of numbers, and the bytes that Redis stores.

A record is all the events under one experiment and id, in the order in which they were appended.
An event is stored as a mask of its fields that are not zero, and then those fields as varints. So
a field costs nothing where it is unused, and one added at the end of `STORED` needs no new format.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from upperhand.runtime.compiled import lean_kernel, lean_step
from upperhand.runtime.sequences import picked

Events = NDArray[Any]
Indices = NDArray[np.int64]
Lists = list[list[int] | None]
Details = dict[str, list[Any]]
"""Columns that few batches have, with None for the messages that lack the detail.

`arms` and `exclude` are `Lists` of arms' numbers, `context` is JSON, and `slate` is `PLACE`s.
"""

# The types of event. The first three are selections.
REQUEST = 1
"""A request, with the arm that was drafted for it. A repeat keeps the arm of the first."""
PUBLISHED = 2
"""A selection that the ledger has lost, and that was read back from Kafka."""
GIVEN = 3
"""A selection that a caller was given while the ledger could not be reached."""
IMPRESSION = 4
REWARD = 5
RATING = 6
"""A rating with no decision. It is logged at once, and closes only so that its count is final."""

# The flags of a selection.
PULLED = 1
"""The selection is a pull at once, with no impression."""
HOLDOUT = 2
LISTED = 4
"""The request narrowed its arms. The list is in the chunk."""
HAS_CONTEXT = 8
"""The request's context is in the chunk."""
INDEXED = 16
"""A reward by user can find the record through this event. Feedback may have this flag too."""
STICKY = 32
"""The user is to keep this arm."""
KEPT = 64
"""The user had this arm already."""
WINNER = 128
"""The request opens nothing, and is answered with the arm in `suggested`."""
COUNTED = 256
"""The user is a pull already, where the counts are by user."""

CLICKS, AMOUNTS, RATINGS = range(3)
FULL_WEIGHT = 1024

STORED = {
    "type": "i8",
    "time": "i8",  # when the arm was drawn, or when the feedback reached Kafka
    "window": "i8",
    "order": "i8",  # breaks ties in time
    "arm": "i8",
    "value": "f8",  # a reward, or else a propensity
    "text": "i8",  # the length of what follows the fields: a user's name, a context and a slate
    "eligible": "i8",
    "policy": "i8",
    "lead": "i8",  # how long before `time` the request reached Kafka
    "flags": "i8",
    "reward_id": "u8",  # a hash of it
    "model": "i8",
    "affinity": "f8",
    "discount": "i8",  # how far a heavy user's weight is below `FULL_WEIGHT`
    # The producer's time, where `time` had to be estimated. An outcome is known by its time, so it
    # takes this one, which reading the record again cannot change.
    "stamp": "i8",
    "user": "u8",  # the user's key, with `INDEXED` or `STICKY`
    "suggested": "i8",
    "metric": "i8",  # its code
    "cap": "f8",  # the metric's `max`, or 0 if it counts clicks
    "positions": "i8",  # a bit for each that the feedback names
    "places": "i8",  # how many of `PLACE` the text ends with
    "context": "i8",  # the length of the context in the text
}
PLACE = np.dtype([("arm", "<u4"), ("bias", "<f4"), ("affinity", "<f4"), ("propensity", "<f8")])
"""One position of a slate. `bias` is the position's, as it was known at the time."""
_UNSTORED = {
    "experiment": "i8",
    "text_at": "i8",  # where the text starts in the bytes that come with the events
    "message": "i8",  # the event's place in its batch, from 1, or 0 if it was there before
}
EVENT = np.dtype(list((STORED | _UNSTORED).items()))

_FIELDS, _WIDTH = len(STORED), len(STORED) + len(_UNSTORED)
_TEXT, _EXPERIMENT, _TEXT_AT, _MESSAGE = map([*STORED, *_UNSTORED].index, ("text", *_UNSTORED))
_LONGEST_EVENT = 10 * (1 + _FIELDS)


def policy_code(name: str) -> int:
    """Two bytes that stand for a policy, whichever others a release has."""
    return 1 + crc32(name.encode()) % 16_383


@dataclass(slots=True)
class NewEvents:
    """Events to append, one for each message, with what is not a number beside them."""

    events: Events
    ids: list[str]
    users: list[str | None]
    details: Details = field(default_factory=dict)

    @classmethod
    def blank(cls, event_type: int, ids: list[str], users: list[str | None]) -> "NewEvents":
        events = np.zeros(len(ids), EVENT)
        events["type"] = event_type
        return cls(events, ids, users)

    @classmethod
    def joined(cls, parts: Sequence["NewEvents"]) -> "NewEvents":
        parts = [part for part in parts if part.ids]
        if len(parts) < 2:
            return parts[0] if parts else cls.blank(0, [], [])
        events = np.concatenate([as_matrix(part.events) for part in parts]).view(EVENT)[:, 0]
        whole = cls(events, [], [])
        for part in parts:
            whole.ids += part.ids
            whole.users += part.users
        for name in {name for part in parts for name in part.details}:
            column = whole.details[name] = []
            for part in parts:
                column += part.details.get(name) or [None] * len(part.ids)
        return whole

    def only(self, places: Indices) -> "NewEvents":
        rows = places.tolist()
        details = {name: picked(column, rows) for name, column in self.details.items()}
        events = rows_at(self.events, places)
        return NewEvents(events, picked(self.ids, rows), picked(self.users, rows), details)


class Records(NamedTuple):
    """Record i has `events[starts[i]:ends[i]]`, of which those before `news[i]` were there."""

    events: Events
    starts: Indices
    news: Indices
    ends: Indices
    texts: bytes

    def users_of(self, places: Indices) -> list[str]:
        return [text.decode() for text in self._parts(places, 0)]

    def contexts_of(self, places: Indices) -> list[bytes]:
        return self._parts(places, 1)

    def slates_of(self, places: Indices) -> list[bytes]:
        return self._parts(places, 2)

    def _parts(self, places: Indices, part: int) -> list[bytes]:
        events = rows_at(self.events, places)
        end = events["text_at"] + events["text"]
        slate_at = end - events["places"] * PLACE.itemsize
        bounds = events["text_at"], slate_at - events["context"], slate_at, end
        spans = zip(bounds[part].tolist(), bounds[part + 1].tolist(), strict=True)
        return [self.texts[start:end] for start, end in spans]


def as_matrix(rows: NDArray[Any]) -> NDArray[np.uint64]:
    """The same memory as plain numbers, which numpy copies far faster than it does fields."""
    return rows.view(np.uint64).reshape(len(rows), rows.itemsize // 8)


def rows_at(rows: NDArray[Any], places: NDArray[Any]) -> NDArray[Any]:
    """`rows[places]`, several times faster."""
    taken: NDArray[Any] = as_matrix(rows)[places].view(rows.dtype)[:, 0]
    return taken


def pack(events: Events, order: Indices, counts: Indices, texts: bytes) -> tuple[bytes, Indices]:
    """Lays out `events[order]`, of which record i has `counts[i]`. Also where the records end."""
    out = np.empty(len(order) * _LONGEST_EVENT + len(texts), np.uint8)
    ends = np.zeros(len(counts) + 1, np.int64)
    _pack(as_matrix(events), order, counts, np.frombuffer(texts, np.uint8), out, ends)
    return out[: ends[-1]].tobytes(), ends


def unpack(
    experiments: Indices,
    found: bytes,
    appended: bytes = b"",
    ends: Indices | None = None,
    order: Indices | None = None,
) -> Records:
    """The records that Redis `found`, each followed by what `pack` laid out for it."""
    data, count = found + b"\0" + appended, len(experiments)
    ends = np.zeros(count + 1, np.int64) if ends is None else ends
    order = np.empty(0, np.int64) if order is None else order
    # An event takes at least four bytes. Pages that stay unwritten cost nothing.
    matrix = np.empty((len(found) // 4 + len(order), _WIDTH), np.uint64)
    bounds, appended_at = np.empty((3, count), np.int64), ends + len(found) + 1
    used = _unpack(np.frombuffer(data, np.uint8), appended_at, experiments, order, matrix, bounds)
    return Records(matrix[:used].view(EVENT)[:, 0], bounds[0], bounds[1], bounds[2], data)


@lean_step
def _write(number: Any, out: Any, at: int) -> int:
    while number >= np.uint64(128):
        out[at], number, at = number | np.uint64(128), number >> np.uint64(7), at + 1
    out[at] = number
    return at + 1


@lean_kernel
def _pack(matrix: Any, order: Any, counts: Any, texts: Any, out: Any, ends: Any) -> None:
    at = done = 0
    for record in range(len(counts)):
        for place in range(done, done + counts[record]):
            row, mask = order[place], 0
            for column in range(_FIELDS):
                mask |= (matrix[row, column] != 0) << column
            at = _write(np.uint64(mask), out, at)
            for column in range(_FIELDS):
                if matrix[row, column]:
                    at = _write(matrix[row, column], out, at)
            text_at = np.int64(matrix[row, _TEXT_AT])
            for byte in range(text_at, text_at + np.int64(matrix[row, _TEXT])):
                out[at], at = texts[byte], at + 1
        done += counts[record]
        ends[record + 1] = at


@lean_step
def _read(data: Any, at: int) -> tuple[Any, int]:
    number = shift = np.uint64(0)
    while True:
        byte, at = np.uint64(data[at]), at + 1
        number, shift = number | (byte & np.uint64(127)) << shift, shift + np.uint64(7)
        if byte < np.uint64(128):
            return number, at


@lean_step
def _read_event(data: Any, at: int, experiment: int, message: int, matrix: Any, row: int) -> int:
    mask, at = _read(data, at)
    for column in range(_FIELDS):
        matrix[row, column] = 0
        if np.int64(mask) >> column & 1:
            matrix[row, column], at = _read(data, at)
    matrix[row, _EXPERIMENT], matrix[row, _TEXT_AT], matrix[row, _MESSAGE] = experiment, at, message
    return at + int(np.int64(matrix[row, _TEXT]))


@lean_kernel
def _unpack(data: Any, ends: Any, experiments: Any, order: Any, matrix: Any, bounds: Any) -> int:
    row = at = appended = 0
    for record in range(len(experiments)):
        bounds[0, record] = row
        while data[at]:  # no event starts with a zero, since each has a type
            at, row = _read_event(data, at, experiments[record], 0, matrix, row), row + 1
        bounds[1, record], at, new_at = row, at + 1, ends[record]
        while new_at < ends[record + 1]:
            message = order[appended] + 1
            new_at = _read_event(data, new_at, experiments[record], message, matrix, row)
            row, appended = row + 1, appended + 1
        bounds[2, record] = row
    return row
