"""The keys and records of a ledger of format 1. Reading them needs no compiled code."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

import msgspec
import numpy as np
from cramjam import zstd
from msgspec import Struct, msgpack
from xxhash import xxh3_128_digest

from upperhand.ledger.counters.journal import COUNTERS, Rows, Table, Tally
from upperhand.ledger.counters.roster import Roster
from upperhand.policies import Counter, Evidence, Observed
from upperhand.runtime.clock import milliseconds
from upperhand.store import lifecycle
from upperhand.store.catalog import Place, Scale
from upperhand.store.connection import Store

_NEW_FIELDS = "format", "id", "ledger", "spare:"
_KEYS = (
    *("totals", "journal", "open", "due", "chunks", "outbox", "arm_states", "read_through"),
    *("claimed", "experiments", "experiments:numbers", "scales", "revisions", "memories"),
)
PULLED = 2
"""The stage of a record that was shown, and has no list of events."""
REWARD = -1

_ARMS = 1 << 17  # a slot is `experiment * _ARMS + arm`, and arm 0 holds the experiment's tallies
_COUNTERS = [
    *("selections", "shown", "pulls", "observed", "exposure", "reward_sum", "reward_squares"),
    *("imported_pulls", "imported_reward_sum", "imported_reward_squares"),
]
_TALLIES = [Tally.OPEN, Tally.OUTCOMES, Tally.UNMATCHED]
_MEMORY_WIDTH, _FORGOTTEN_COUNTERS = 25, 7


class Decision(Struct, array_like=True):
    """A selection without its id and user. 0, "" and False stand for what is absent."""

    stage: int
    arm: int
    opened: int
    window: int
    lead: int
    affinity: float
    has_user: bool
    propensity: float
    policy: str
    model: int
    holdout: bool
    eligible: int
    only: list[int] | bool
    exclude: list[int] | bool


class Feedback(Struct, array_like=True):
    """An impression, whose `named` is its arm or 0; or a reward, whose `named` is `REWARD`."""

    time: int
    order: int
    named: int
    text: str
    """An impression's user, or a reward's id."""
    number: float
    """An impression's propensity, or a reward's value."""


class OpenRecord(Decision):
    """What is stored under one id. Its `arm` is 0 where there is only feedback."""

    events: list[Feedback] | None = None


class ClosedRecord(Decision):
    """A pull in the outbox."""

    verdict: tuple[float | bool, int, str] | None = None
    """Where feedback was joined: the reward, the selected arm, and an impression's user."""


class Draft(Struct, array_like=True):
    """A batch in the outbox. Request i has the decision `kinds[i]`, of `experiments[kinds[i]]`."""

    ids: list[str] = []
    users: list[str | None] = []
    kinds: list[int] = []
    experiments: list[int] = []
    keys: list[bytes | None] = []
    headers: list[list[tuple[str, bytes | None]]] = []
    spreads: list[tuple[int | None, int]] = []
    rejected: list[bytes] = []
    unprompted: dict[str, list[bytes]] = {}
    over_http: bool = False


class _Listing(Struct, array_like=True):
    """The ids of a chunk."""

    experiments: list[int]
    ids: list[str]
    users: list[str | None] = []


class _Chunk(Struct, array_like=True):
    """The ids that one batch opened, compressed; or else reminders of ids that have feedback."""

    opened: bytes
    reminders: _Listing | None = None
    places: list[int] = []
    skipped: list[int] = []


Found = tuple[int, str, str | None, OpenRecord]
"""An experiment's number, an id, its request's user, and its record."""


class OldLedger:
    """The keys of format 1 under one prefix."""

    def __init__(self, store: Store) -> None:
        self._store, self._redis, self._key = store, store.redis, store.key

    async def state(self) -> dict[str, bytes]:
        return await self._hash("state")

    async def read_through(self) -> dict[str, int]:
        return {name: int(time) for name, time in (await self._hash("read_through")).items()}

    async def outbox(self) -> AsyncIterator[list[bytes]]:
        """Each entry's result, draft, records and ids."""
        names = {field.partition(b"+")[0] for field in await self._redis.hkeys(self._key("outbox"))}
        for name in sorted(names):
            fields = [name + part for part in (b"+result", b"+draft", b"+records", b"+ids")]
            yield [part or b"" for part in await self._redis.hmget(self._key("outbox"), fields)]

    async def running_selectors(self) -> int:
        now = milliseconds() // 1000
        recent = await self._redis.zrange(self._key("selectors"), now - 3, "+inf", byscore=True)
        return sum(b" " not in name for name in recent)

    async def stop(self) -> None:
        """Atomic. Every older process finds a newer format at its next call, and stops."""
        marks = {"format": lifecycle.FORMAT, "id": "migrating", lifecycle.MIGRATING: 1}
        await self._redis.hset(self._key(lifecycle.ROOT), mapping=marks)

    async def delete(self) -> None:
        """It can be repeated until its last step, which ends the migration."""
        numbers = range(1, await self._redis.llen(self._key("experiments")) + 1)
        arms = [f"arms:{number}{part}" for number in numbers for part in ("", ":numbers")]
        await lifecycle.unlink(self._store, list(map(self._key, (*arms, *_KEYS))))
        fields = [field for field in await self.state() if not field.startswith(_NEW_FIELDS)]
        await self._redis.hdel(self._key(lifecycle.ROOT), *fields)

    async def rosters(self) -> dict[int, Roster]:
        """With their arms, states, totals, tallies and evidence."""
        rosters, scales = {}, await self._hash("scales")
        for number, name in enumerate(await self._list("experiments"), 1):
            rosters[number] = Roster(name, number, msgspec.json.decode(scales[name], type=Scale))
            rosters[number].add_arms(await self._list(f"arms:{number}"))
        for slot, text in (await self._hash("arm_states")).items():
            number, arm = divmod(int(slot), _ARMS)
            rosters[number].set_place(arm, rosters[number].arms[arm - 1], Place.parse(text))
        async for _, cells in self._redis.hscan_iter(self._key("totals"), count=5000):
            row = np.frombuffer(cells, "<f8")
            number, arm = divmod(int(row[0]), _ARMS)
            if arm:
                rosters[number].totals[arm - 1] = Table.of(_COUNTERS, row[1:]).read(COUNTERS)[0]
            else:
                rosters[number].tallies[_TALLIES] = row[1 : 1 + len(_TALLIES)]
        for roster in rosters.values():
            roster.replace_evidence(_evidence_of(await self._remembered(roster)))
        return rosters

    async def _remembered(self, roster: Roster) -> Rows:
        """The totals less what the policy had forgotten through `half_life` or drift."""
        totals = roster.totals.copy()
        if stored := await self._redis.hget(self._key("memories"), roster.number):
            _, width, cells = msgpack.decode(stored, type=tuple[int, int, bytes])
            if width == _MEMORY_WIDTH:
                memory = np.frombuffer(cells, "<f8").reshape(-1, width)[: len(totals)]
                forgotten = memory[:, :_FORGOTTEN_COUNTERS]
                totals[: len(memory)] -= Table.of(_COUNTERS[:_FORGOTTEN_COUNTERS], forgotten).read(
                    COUNTERS
                )
        return totals

    async def open_records(self) -> AsyncIterator[list[Found]]:
        """Each once. A selection is found through the chunk that opened it, which has its user."""
        seen_chunks: set[bytes] = set()
        reminded: set[tuple[int, str]] = set()
        async for name, stored in self._redis.hscan_iter(self._key("chunks"), count=100):
            if name in seen_chunks:
                continue
            seen_chunks.add(name)
            chunk = msgpack.decode(stored, type=_Chunk)
            if chunk.reminders:
                pairs = set(zip(chunk.reminders.experiments, chunk.reminders.ids, strict=True))
                found = await self._records([(*pair, None) for pair in sorted(pairs - reminded)])
                reminded |= pairs
                yield [row for row in found if not row[3].arm]
            else:
                listed = msgpack.decode(zstd.decompress(chunk.opened), type=_Listing)
                rows = zip(listed.experiments, listed.ids, listed.users, strict=True)
                places, skipped = chunk.places or range(len(listed.ids)), set(chunk.skipped)
                opened = [r for r, place in zip(rows, places, strict=True) if place not in skipped]
                yield [row for row in await self._records(opened) if row[3].arm]

    async def _records(self, rows: Sequence[tuple[int, str, str | None]]) -> list[Found]:
        keys = [xxh3_128_digest(f"{number}:{id_}".encode()) for number, id_, _ in rows]
        stored: list[Any] = await self._redis.hmget(self._key("open"), keys) if keys else []
        pairs = zip(rows, stored, strict=True)
        return [(*row, msgpack.decode(data, type=OpenRecord)) for row, data in pairs if data]

    async def _hash(self, name: str) -> dict[str, bytes]:
        return {k.decode(): v for k, v in (await self._redis.hgetall(self._key(name))).items()}

    async def _list(self, name: str) -> list[str]:
        return [item.decode() for item in await self._redis.lrange(self._key(name), 0, -1)]


def _evidence_of(remembered: Rows) -> Evidence:
    """Format 1 has no periods, so all that its policy remembered becomes one."""
    sums = [Counter.OBSERVED, Counter.EXPOSURE, Counter.REWARD_SUM, Counter.REWARD_SQUARES]
    rows = np.zeros((len(remembered), len(Observed)))
    rows[:, Observed.ARM], rows[:, Observed.OPENED] = np.arange(len(rows)), milliseconds()
    rows[:, [Observed.COUNT, Observed.EXPOSURE, Observed.REWARD, Observed.SQUARES]] = remembered[
        :, sums
    ]
    evidence = Evidence()
    evidence.add(rows[rows[:, Observed.COUNT] > 0])
    return evidence
