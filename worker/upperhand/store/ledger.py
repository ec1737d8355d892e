"""One ledger's keys in Redis, and the calls on them. Nothing here knows what the bytes mean.

The decisions' keys are apart from the counters', which are only `journal` and `snapshots`.
"""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from upperhand.runtime.errors import UpperhandError
from upperhand.store.connection import Store, lua

# In the order in which prelude.lua names them.
SCRIPT_KEYS = (
    *("state", "journal", "snapshots", "records", "chunks", "due", "claimed", "leads"),
    *("outbox", "undelivered", "unsettled", "read_through", "index", "waiting"),
)
USERS = "users"
"""The hash of the sticky users. All ledgers share it, so that it outlasts a rebuild."""
KEY_BYTES = 16
LANES = "khc"
"""A selector writes under its name and one of these letters: for Kafka, HTTP and closing."""

_CLAIM_HIDDEN_FOR = 5000
# A mirror that is further behind than this reads the snapshots again.
_JOURNAL_ENTRIES_KEPT = 200
_encode = msgspec.msgpack.Encoder().encode


class LedgerChanged(UpperhandError):
    """What this process knows of the ledger is no longer true. Nothing was written."""

    def __init__(self) -> None:
        super().__init__("the data in Redis was lost, replaced or set back meanwhile; try again")


class Stale(Exception):
    """A fence, or closing, is not where the caller expected. Nothing was written."""


class Fence(NamedTuple):
    """Every record before `offset` is counted, and none of them is stamped later than `time`."""

    offset: int = 0
    time: int = 0
    topic_id: str = ""

    @property
    def text(self) -> str:
        return f"{self.offset} {self.time} {self.topic_id}" if any(self) else ""

    @classmethod
    def parse(cls, text: bytes | None) -> "Fence":
        offset, time, *topic_id = (text or b"0 0").decode().split()
        return cls(int(offset), int(time), *topic_id)


@dataclass(slots=True)
class Seen:
    """How much of the ledger this process has seen. A ledger that has less has gone back."""

    epoch: str
    journal: int = 0
    revision: int = 0


class Reply(NamedTuple):
    """What every call reports of the ledger, and the call's own results."""

    journal: int
    revision: int
    closed_before: int
    entries: list[bytes]
    """The journal's last entries, as far back as the caller needs and Redis has them."""
    results: list[Any]
    asked_at: float


class OutboxEntry(NamedTuple):
    """Output that Redis has committed to, and that Kafka may not have yet."""

    name: str
    content: bytes
    found: bytes | None = None
    """For a batch, its records as they were before it, each ended by a zero byte but the last."""
    refused: Sequence[int] = ()
    """The places of the records to which nothing was appended."""

    @classmethod
    def parse(cls, name: str, content: bytes, found: bytes | None, refused: bytes) -> "OutboxEntry":
        return cls(name, content, found, msgspec.msgpack.decode(refused) if refused else ())


class Claim(NamedTuple):
    """Chunks that were due before the time up to which all input is counted."""

    before: int
    names: list[str]
    chunks: list[bytes]
    ready_before: int
    """The records have all events from before this time."""
    waiting: dict[str, bytes]
    """By name, what waits for that to be so. Closing does not pass it until a batch `takes` it."""


class QuietMoment(NamedTuple):
    """A moment at which exactly what was due before `closed_before` had closed."""

    closed_before: int
    lead: int
    """No open decision's request had waited longer than this for its answer."""


class Progress(NamedTuple):
    """How far a batch takes the reading of the input partitions."""

    fences: Mapping[str, tuple[Fence, Fence]] = {}
    """For each partition, where its fence must be and where it goes."""
    read_through: Mapping[str, int] = {}
    """For some partitions, a time before which they hold no record that is not counted."""
    due_from: int | None = None
    """The batch is stale if anything due from this time on may have closed."""
    takes: Sequence[str] = ()
    """Names from `Claim.waiting`. The batch is stale if another has taken any of them."""


class LedgerStore:
    """Calls raise `LedgerChanged` or `Stale`, and each reply goes to `on_reply` first."""

    def __init__(self, store: Store, name: str, epoch: str = "") -> None:
        self.store, self.name, self.seen = store, name, Seen(epoch)
        self.on_reply: Callable[[Reply], Awaitable[None]] | None = None
        self._keys = [self.key(part).encode() for part in SCRIPT_KEYS]
        self._keys.append(store.key(USERS).encode())
        self._delivered: list[str] = []

    def key(self, part: str) -> str:
        return self.store.key(f"{self.name}:{part}")

    async def call(
        self, script: str, call: dict[str, Any], *arguments: bytes, flags: str = "allow-oom"
    ) -> list[Any]:
        """By default a full Redis takes the call too, as all must that help to free memory."""
        delivered = [] if flags == "no-writes" else self._delivered[:]
        reply = await self._run(script, call | {"delivered": delivered}, arguments, flags)
        if delivered:
            done = set(delivered)
            self._delivered = [name for name in self._delivered if name not in done]
        if self.on_reply:
            await self.on_reply(reply)
        return reply.results

    async def peek(self) -> Reply:
        """A reply for `on_reply` itself to use."""
        return await self._run("read", {}, [b""], "no-writes")

    async def _run(
        self, script: str, call: dict[str, Any], arguments: Sequence[bytes], flags: str
    ) -> Reply:
        seen, asked_at = self.seen, time.monotonic()
        call.update(
            epoch=seen.epoch, journal=seen.journal, revision=seen.revision, key_bytes=KEY_BYTES
        )
        run = self.store.script(lua("prelude", script, flags=flags))
        status, *reply = await run(self._keys, [_encode(call), *arguments])
        if status != b"ok":
            raise Stale if status == b"stale" else LedgerChanged
        return Reply._make((*reply, asked_at))

    async def read(self, keys: bytes = b"") -> bytes:
        """The records under these keys, laid out as `OutboxEntry.found` is."""
        found: list[bytes] = await self.call("read", {}, keys, flags="no-writes")
        return found[0]

    async def settle(
        self,
        entry: str,
        changes: bytes,
        chunks: Mapping[int, bytes],
        lead: tuple[int, int],
        waiting: tuple[int, bytes],
    ) -> bool:
        """False if it had been done. `chunks` are by when they are due.

        `lead` is a wait, and until when it matters. `waiting` is a time, and what waits for it.
        """
        call = {"entry": entry, "dues": list(chunks), "lead": lead[0], "lead_until": lead[1]}
        call["waiting_since"] = waiting[0]
        [is_first] = await self.call("settle", call, changes, waiting[1], *chunks.values())
        return bool(is_first)

    async def add(self, changes: bytes) -> None:
        await self.call("add", {"dues": []}, changes)

    async def add_once(self, token: str, changes: bytes) -> bool:
        [is_new] = await self.call("add", {"token": f"added:{token}", "dues": []}, changes)
        return bool(is_new)

    async def claim(self, partitions: Sequence[str], as_of: int, most_bytes: int) -> Claim:
        """`as_of` is when these were all the input partitions: a later one may hold feedback."""
        return await self._claim(partitions, as_of, most_bytes, closes=True)

    async def waiting(self, partitions: Sequence[str], as_of: int, most_bytes: int) -> Claim:
        """A claim of no chunks, which does not move closing on."""
        return await self._claim(partitions, as_of, most_bytes, closes=False)

    async def _claim(
        self, partitions: Sequence[str], as_of: int, most_bytes: int, closes: bool
    ) -> Claim:
        limits = {"most_bytes": most_bytes, "most_chunks": 500, "hidden_for": _CLAIM_HIDDEN_FOR}
        call = {"partitions": partitions, "as_of": as_of, "closes": closes, **limits}
        before, names, chunks, ready_before, waiting = await self.call("claim", call)
        named = {name.decode(): content for name, content in waiting}
        return Claim(before, [name.decode() for name in names], chunks, ready_before, named)

    async def look_up(self, spans: Sequence[tuple[bytes, bytes]], most: int) -> list[list[bytes]]:
        """For each span, the index's last entries from its start up to its end, the last first."""
        bounds = [bound for start, end in spans for bound in (b"(" + end, b"[" + start)]
        [found] = await self.call("look_up", {"most": most}, *bounds, flags="no-writes")
        return list(found)

    async def exchange_users(
        self, keys: bytes, old: bytes, new: bytes, widths: tuple[int, int]
    ) -> tuple[list[int], bytes]:
        """Sets each user's value if it is `old`. A value of zeros stands for none.

        `widths` are a key's and a value's. Returns the places of the others, and their values.
        """
        call = {"key_width": widths[0], "width": widths[1]}
        places, values = await self.call("exchange", call, keys, old, new)
        return list(msgspec.msgpack.decode(places)), values

    async def scan_users(self, cursor: int, count: int) -> tuple[int, dict[bytes, bytes]]:
        cursor, found = await self.store.redis.hscan(self.store.key(USERS), cursor, count=count)
        return cursor, found

    async def adopt(self, age: int) -> list[OutboxEntry]:
        """Some of the entries that have waited for delivery for `age` milliseconds."""
        call = {"age": age, "most_entries": 500, "most_bytes": 4 << 20}
        [entries] = await self.call("adopt", call)
        return [OutboxEntry.parse(name.decode(), *parts) for name, *parts in entries]

    def delivered(self, entry: str) -> None:
        """The entry, which must be settled, leaves the outbox with the next call that writes."""
        self._delivered.append(entry)

    async def clear_delivered(self) -> None:
        if self._delivered:
            await self.call("read", {}, b"")

    async def undelivered(self) -> list[bytes]:
        return list(await self.store.redis.zrange(self.key("undelivered"), 0, -1))

    async def is_delivered(self, entries: Sequence[bytes]) -> bool:
        waiting = entries and await self.store.redis.zmscore(self.key("undelivered"), entries)
        return not any(waiting)

    async def quiet_moment(self) -> QuietMoment | None:
        """None while closing is under way."""
        if not (results := await self.call("quiet", {})):
            return None
        return QuietMoment(results[0], max(map(int, results[1]), default=0))

    async def compact(self, through: int, tallies: bytes, snapshots: Mapping[int, bytes]) -> None:
        pairs = [part for number, data in snapshots.items() for part in (b"%d" % number, data)]
        call = {"through": through, "kept": _JOURNAL_ENTRIES_KEPT}
        await self.call("compact", call, tallies, *pairs)

    async def snapshots(self) -> tuple[int, bytes | None, dict[int, bytes]]:
        """What `compact` has stored. Some snapshots may be from a later compaction."""
        redis, fields = self.store.redis, ["compacted", "tallies", "snapshots"]
        through, tallies, count = await redis.hmget(self.key("state"), fields)
        scan = redis.hscan_iter(self.key("snapshots"), count=1000)
        snapshots = {int(number): data async for number, data in scan}
        if len(snapshots) < int(count or 0):
            raise LedgerChanged
        return int(through or 0), tallies, snapshots

    async def size(self) -> int:
        """Redis's estimate of the bytes that the open decisions and the outbox take."""
        keys = map(self.key, ("records", "chunks", "outbox", "index"))
        return sum([await self.store.redis.memory_usage(key, samples=50) or 0 for key in keys])

    async def fences(self, partitions: Sequence[str]) -> list[Fence]:
        fields = [f"fence:{name}" for name in partitions]
        return list(map(Fence.parse, await self.store.redis.hmget(self.key("state"), fields)))

    async def read_through(self) -> dict[str, int]:
        """For each input partition, a time before which all of it is counted."""
        stored = await self.store.redis.hgetall(self.key("read_through"))
        return {name.decode(): int(time) for name, time in stored.items()}
