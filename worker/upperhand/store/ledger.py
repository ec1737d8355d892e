"""The open decisions: one atomic call opens and joins a batch, and another closes what is due."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from upperhand import limits
from upperhand.clock import milliseconds
from upperhand.store.connection import lua
from upperhand.store.mirror import Mirror, for_lua
from upperhand.store.outbox import Entry, entry_name, fields_of
from upperhand.store.records import ARMS, Decision, Open, decision_keys

_WRITING = ("journal", "totals", "rules", "writing")
_encode = msgspec.msgpack.Encoder().encode
_decode_chunk = msgspec.msgpack.Decoder(tuple[list[int], list[str]]).decode


@dataclass(slots=True)
class Openings:
    """A column each for the requests' experiment numbers, ids and drafted decisions."""

    experiments: list[int] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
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


class Claim(NamedTuple):
    before: int
    chunks: list[str]
    experiments: list[int]
    ids: list[str]


class Ledger:
    """One writer, whose calls are numbered so that repeating one after a failure is safe.

    Calls wait while Redis is away, and must not overlap. They raise `LedgerChanged` or `Stale`.
    """

    def __init__(
        self, mirror: Mirror, writer: str, windows: Mapping[int, int], max_open: int
    ) -> None:
        self._mirror, self._writer = mirror, writer
        self._windows, self._max_open = windows, max_open
        self._sequence = 1
        self._delivered: list[str] = []

    def delivered(self, entry: Entry) -> None:
        """The entry leaves the outbox with the next call."""
        self._delivered += fields_of(entry.name)

    async def clear_delivered(self) -> None:
        """Or now, when no call is coming."""
        store, delivered = self._mirror.store, self._delivered[:]
        if delivered:
            await store.patiently(
                lambda: store.redis.hdel(store.key("outbox"), *delivered), seen_by=self._writer
            )
            del self._delivered[: len(delivered)]

    async def commit(self, commit: Commit) -> Entry | None:
        """Returns what is now in the outbox, if anything."""
        openings, feedback = commit.openings, commit.feedback
        records = list(map(_encode, openings.decisions))
        array = b"\xdd" + len(records).to_bytes(4) + b"".join(records)
        pairs = zip(openings.experiments, openings.decisions, strict=True)
        slots = [experiment * ARMS + decision.arm for experiment, decision in pairs]
        chunks = _chunks(openings)
        call = {
            "fences": [
                (f"fence:{name}", old.text, new.text) for name, (old, new) in commit.fences.items()
            ],
            "scales": self._scales({*openings.experiments, *feedback.experiments}),
            "dues": list(chunks),
            "read_through": [part for pair in commit.read_through.items() for part in pair],
            "additions": for_lua(commit.additions),
            "restoring": commit.restoring,
            "max_open": self._max_open,
            "max_feedback": limits.FEEDBACK_IN_DECISION,
        }
        name, result = await self._call(
            lua(*_WRITING, "commit"),
            call,
            commit.draft,
            b"".join(decision_keys(openings.experiments, openings.ids)),
            array,
            _encode((slots, list(map(len, records)))),
            b"".join(decision_keys(feedback.experiments, feedback.ids)),
            _encode((feedback.experiments, feedback.times, feedback.named, any(feedback.texts))),
            _encode((feedback.ids, feedback.orders, feedback.texts, feedback.numbers)),
            *chunks.values(),
        )
        return Entry(name, result, draft=commit.draft, records=array) if result else None

    async def claim(self, partitions: Sequence[str], as_of: int, size: int) -> Claim:
        """About `size` bytes of the ids that are due, by the slowest of the input partitions.

        `as_of` is when these were all the partitions: one added later may hold feedback.
        """
        store = self._mirror.store
        script = store.script(lua("journal", "claim", flags="allow-oom"))
        call = _encode({"partitions": partitions, "as_of": as_of, "bytes": size})
        before, names, chunks = await store.patiently(
            lambda: script(self._mirror.keys, [call]), seen_by=self._writer
        )
        claim = Claim(before, [name.decode() for name in names], [], [])
        for experiments, ids in map(_decode_chunk, chunks):
            claim.experiments.extend(experiments)
            claim.ids.extend(ids)
        return claim

    async def close(self, claim: Claim) -> Entry | None:
        experiments, ids = claim.experiments, claim.ids
        keys = decision_keys(experiments, ids)
        if len(set(keys)) < len(keys):
            places = dict(zip(keys, range(len(keys)), strict=True))
            keys, experiments = list(places), [experiments[i] for i in places.values()]
            ids = [ids[i] for i in places.values()]
        if not self._mirror.numbered.keys() >= set(experiments):
            await self._mirror.store.patiently(self._mirror.refresh, seen_by=self._writer)
        call = {
            "fences": [],
            "before": claim.before,
            "chunks": claim.chunks,
            "scales": self._scales(set(experiments)),
        }
        listed = _encode((experiments, ids))
        # Closing frees memory, so it goes on when Redis is full.
        script = lua(*_WRITING, "close", flags="allow-oom")
        name, result = await self._call(script, call, listed, b"".join(keys), _encode(experiments))
        return Entry(name, result, ids=listed) if result else None

    def _scales(self, experiments: Iterable[int]) -> dict[int, tuple[str, float, int]]:
        rosters = (self._mirror.numbered[number] for number in experiments)
        return {r.number: (r.scale[0], r.scale[2], self._windows.get(r.number, 0)) for r in rosters}

    async def _call(
        self, script: str, call: dict[str, Any], *arguments: bytes
    ) -> tuple[str, bytes]:
        name, delivered = (
            entry_name(milliseconds(), self._writer, self._sequence),
            self._delivered[:],
        )
        call |= {
            "writer": f"writer:{self._writer}",
            "sequence": self._sequence,
            "entry": name,
            "chunk": f"{self._writer}{self._sequence:x}.",
            "delivered": delivered,
        }
        result = await self._mirror.store.patiently(
            lambda: self._mirror.call(script, call, *arguments), seen_by=self._writer
        )
        self._sequence += 1
        del self._delivered[: len(delivered)]
        return name, result


def _chunks(openings: Openings) -> dict[int, bytes]:
    """The ids to look at again, by when they are due."""
    dues = [decision.opened + decision.window for decision in openings.decisions]
    if not dues or max(dues) - min(dues) < 250:
        return {max(dues): _encode((openings.experiments, openings.ids))} if dues else {}
    chunks: dict[int, tuple[list[int], list[str]]] = {}
    for due, experiment, id_ in zip(dues, openings.experiments, openings.ids, strict=True):
        experiments, ids = chunks.setdefault(due + -due % 250, ([], []))
        experiments.append(experiment)
        ids.append(id_)
    return {due: _encode(chunk) for due, chunk in chunks.items()}


async def read_fences(mirror: Mirror, partitions: Sequence[str]) -> list[Fence]:
    fields = [f"fence:{name}" for name in partitions]
    stored = await mirror.store.redis.hmget(mirror.store.key("state"), fields)
    return [Fence(*map(int, (text or b"").split())) for text in stored]


async def read_open(mirror: Mirror, experiment: int, id_: str) -> Open | None:
    """Its `arm` is 0 where there is feedback but no selection."""
    [key] = decision_keys([experiment], [id_])
    packed = await mirror.store.redis.hget(mirror.store.key("open"), key)
    return packed and msgspec.msgpack.decode(packed, type=Open)


async def closed_before(mirror: Mirror) -> int:
    """No decision that is due at this time or later has closed."""
    return int(await mirror.store.redis.hget(mirror.store.key("state"), "closed") or 0)
