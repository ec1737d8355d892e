"""The open decisions: one atomic call opens and joins a batch, and another closes what is due."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from upperhand.runtime import limits
from upperhand.runtime.clock import milliseconds
from upperhand.runtime.sequences import picked
from upperhand.store.batch import Commit, Fence, pack
from upperhand.store.connection import lua
from upperhand.store.mirror import Mirror, for_lua
from upperhand.store.outbox import Entry, entry_name, fields_of
from upperhand.store.records import DUE_STEP, Chunk, Open, decision_keys

_WRITING = ("journal", "totals", "rules", "writing")
_encode = msgspec.msgpack.Encoder().encode
_decode_chunk = msgspec.msgpack.Decoder(Chunk).decode


class Claim(NamedTuple):
    before: int
    names: list[str]
    chunks: list[bytes]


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
        packed, chunks = pack(openings, feedback)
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
        script = lua(*_WRITING, "commit")
        name, result = await self._call(script, call, commit.draft, *packed, *chunks.values())
        return Entry(name, result, draft=commit.draft, records=packed.records) if result else None

    async def claim(self, partitions: Sequence[str], as_of: int, size: int) -> Claim:
        """About `size` bytes of the ids that are due, by the slowest of the input partitions.

        `as_of` is when these were all the partitions: one added later may hold feedback.
        """
        store = self._mirror.store
        script = store.script(lua("journal", "claim", flags="allow-oom"))
        ledger = self._mirror.ledger
        call = _encode({"ledger": ledger, "partitions": partitions, "as_of": as_of, "bytes": size})
        before, names, chunks = await store.patiently(
            lambda: script(self._mirror.keys, [call]), seen_by=self._writer
        )
        return Claim(before, [name.decode() for name in names], chunks)

    async def close(self, claim: Claim) -> Entry | None:
        experiments, ids, users = _listed(map(_decode_chunk, claim.chunks))
        keys = decision_keys(experiments, map(str.encode, ids))
        openings = len(users)
        if len(ids) > openings:  # reminders may repeat each other, or an opening
            firsts = dict(zip(reversed(keys), range(len(keys) - 1, -1, -1), strict=True))
            own = sorted(firsts.values())
            keys, experiments, ids = picked(keys, own), picked(experiments, own), picked(ids, own)
        users += [None] * (len(ids) - openings)
        if not self._mirror.numbered.keys() >= set(experiments):
            await self._mirror.store.patiently(self._mirror.refresh, seen_by=self._writer)
        call = {
            "fences": [],
            "before": claim.before,
            "chunks": claim.names,
            "openings": openings,
            "scales": self._scales(set(experiments)),
        }
        listed = _encode((experiments, ids, users))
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
            "due_step": DUE_STEP,
            "delivered": delivered,
        }
        result = await self._mirror.store.patiently(
            lambda: self._mirror.call(script, call, *arguments), seen_by=self._writer
        )
        self._sequence += 1
        del self._delivered[: len(delivered)]
        return name, result


def _listed(chunks: Iterable[Chunk]) -> tuple[list[int], list[str], list[str | None]]:
    """The experiments and ids of the openings and then the reminders, and the openings' users."""
    experiments: list[int] = []
    ids: list[str] = []
    users: list[str | None] = []
    for chunk in sorted(chunks, key=lambda chunk: not chunk.opened):
        listed = chunk.reminders or chunk.openings()
        experiments += listed.experiments
        ids += listed.ids
        users += listed.users
    return experiments, ids, users


async def read_fences(mirror: Mirror, partitions: Sequence[str]) -> list[Fence]:
    fields = [f"fence:{name}" for name in partitions]
    stored = await mirror.store.redis.hmget(mirror.store.key("state"), fields)
    return [Fence(*map(int, (text or b"").split())) for text in stored]


async def read_open(mirror: Mirror, experiment: int, id_: str) -> Open | None:
    """Its `arm` is 0 where there is feedback but no selection."""
    [key] = decision_keys([experiment], [id_.encode()])
    packed = await mirror.store.redis.hget(mirror.store.key("open"), key)
    return packed and msgspec.msgpack.decode(packed, type=Open)


async def closed_before(mirror: Mirror) -> int:
    """No decision that is due at this time or later has closed."""
    return int(await mirror.store.redis.hget(mirror.store.key("state"), "closed") or 0)
