"""What one commit to the ledger holds, and its layout for the script."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

import msgspec

from upperhand.runtime.sequences import distinct, picked
from upperhand.store.records import ARMS, DUE_STEP, Chunk, Decision, Listing, decision_keys

_encode = msgspec.msgpack.Encoder().encode


@dataclass(slots=True)
class Openings:
    """Request i is drafted as `decisions[kinds[i]]`, in experiment `experiments[kinds[i]]`."""

    ids: list[str] = field(default_factory=list)
    users: list[str | None] = field(default_factory=list)
    kinds: list[int] = field(default_factory=list)
    experiments: list[int] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)


@dataclass(slots=True)
class Feedback:
    """Impressions and rewards, in columns. `records.Event` says what the last five hold."""

    experiments: list[int] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    times: list[int] = field(default_factory=list)
    orders: list[int] = field(default_factory=list)
    named: list[int] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    numbers: list[float] = field(default_factory=list)


class Fence(NamedTuple):
    """Every record before `offset` is counted, and none of them is newer than `time`."""

    offset: int = 0
    time: int = 0

    @property
    def text(self) -> str:
        return f"{self.offset} {self.time}" if self.offset else ""


@dataclass(slots=True)
class Commit:
    openings: Openings = field(default_factory=Openings)
    feedback: Feedback = field(default_factory=Feedback)
    draft: bytes = b""
    """What else the batch's output is made from. Empty if it has no output."""
    fences: Mapping[str, tuple[Fence, Fence]] = field(default_factory=dict)
    """For each partition, where its fence must be and where it goes."""
    read_through: Mapping[str, int] = field(default_factory=dict)
    """For some partitions, a time before which they hold no record that is not counted."""
    additions: Sequence[tuple[int, int, float]] = ()
    restoring: bool = False
    """The openings are selections that were published before, and some may have closed."""


class Packed(NamedTuple):
    """The script's arguments, in order. Lua pays for each string, so strings go joined."""

    keys: bytes
    records: bytes
    requests: bytes
    feedback: bytes
    details: bytes
    texts: bytes


def pack(openings: Openings, feedback: Feedback) -> tuple[Packed, dict[int, bytes]]:
    """Also the chunks, by when they are due."""
    experiments = picked(openings.experiments, openings.kinds)
    texts = list(map(str.encode, feedback.ids))
    keys, places = distinct(
        decision_keys(experiments, map(str.encode, openings.ids))
        + decision_keys(feedback.experiments, texts)
    )

    records = list(map(_encode, openings.decisions))
    header, requests = b"\xdd" + len(records).to_bytes(4), b""
    if openings.ids:
        pairs = zip(openings.experiments, openings.decisions, strict=True)
        slots = [experiment * ARMS + decision.arm for experiment, decision in pairs]
        ends = list(accumulate(map(len, records), initial=len(header)))
        requests = _encode((places[: len(openings.ids)], openings.kinds, slots, ends))

    events = details = b""
    if feedback.ids:
        has_texts, own = any(feedback.texts), places[len(openings.ids) :]
        texts += map(str.encode, feedback.texts) if has_texts else ()
        ends = list(accumulate(map(len, texts), initial=0))
        events = _encode((own, feedback.experiments, feedback.times, feedback.named, has_texts))
        details = _encode((feedback.orders, feedback.numbers, ends))

    array = header + b"".join(records)
    packed = Packed(b"".join(keys), array, requests, events, details, b"".join(texts))
    return packed, _chunks(openings, experiments)


def _chunks(openings: Openings, experiments: list[int]) -> dict[int, bytes]:
    dues = [decision.opened + decision.window for decision in openings.decisions]
    listing = Listing(experiments, openings.ids, openings.users)
    if not dues or max(dues) - min(dues) < DUE_STEP:
        return {max(dues): _encode(Chunk.of(listing))} if dues else {}
    groups: dict[int, list[int]] = {}
    for place, due in enumerate(picked(dues, openings.kinds)):
        groups.setdefault(due + -due % DUE_STEP, []).append(place)
    return {due: _encode(Chunk.of(listing.only(own), own)) for due, own in groups.items()}
