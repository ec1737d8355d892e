"""A process's copy of the arms and their totals. Each call to the ledger brings it up to date."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any, Self

import msgspec
import numpy as np

from upperhand.policies import Counter
from upperhand.runtime.errors import UpperhandError
from upperhand.store.catalog import ArmState, ledger_id
from upperhand.store.connection import Store, lua
from upperhand.store.records import ARMS, Scale
from upperhand.store.roster import Roster

KEYS: tuple[str, ...] = (
    "state",
    "totals",
    "journal",
    "open",
    "due",
    "chunks",
    "outbox",
    "arm_states",
)
KEYS += ("read_through", "claimed")


class LedgerChanged(UpperhandError):
    """What this process knows of the ledger is no longer true. Nothing was written."""

    def __init__(self) -> None:
        super().__init__("the data in Redis was lost, replaced or set back meanwhile; try again")


class Stale(Exception):
    """A fence is not where the caller expected. Nothing was written."""


class Mirror:
    def __init__(self, store: Store, ledger: str, *, rebuilding: bool = False) -> None:
        self.store = store
        self.rosters: dict[str, Roster] = {}
        self.numbered: dict[int, Roster] = {}
        self.fresh_at = 0.0
        self.keys = [store.key(name).encode() for name in KEYS]
        self.ledger, self._rebuilding = ledger, rebuilding
        self._journal = self._revision = 0
        self._revisions: dict[bytes, bytes] = {}
        self._updating = asyncio.Lock()

    @classmethod
    async def load(cls, store: Store, *, rebuilding: bool = False) -> Self:
        """Raises `LedgerChanged` if there is no ledger."""
        mirror = cls(store, await ledger_id(store) or "", rebuilding=rebuilding)
        await mirror._read_totals()
        await mirror.refresh()
        return mirror

    async def refresh(self) -> None:
        await self.call(lua("journal", "refresh", flags="no-writes"), {})

    async def add_once(self, token: str, additions: Sequence[tuple[int, int, float]]) -> bool:
        """Adds (slot, column, amount) atomically, unless this token has been added before."""
        call = {"token": f"added:{token}", "additions": for_lua(additions)}
        return bool(await self.call(lua("journal", "totals", "add"), call))

    async def call(self, script: str, call: dict[str, Any], *arguments: bytes) -> bytes:
        """Runs one of the ledger's scripts, and returns its result."""
        known = self._journal
        call |= {"ledger": self.ledger, "journal": known, "revision": self._revision}
        call["rebuilding"] = self._rebuilding
        asked_at = time.monotonic()
        status, *reply = await self.store.script(script)(
            self.keys, [msgspec.msgpack.encode(call), *arguments]
        )
        if status != b"ok":
            raise Stale if status == b"stale" else LedgerChanged
        journal, revision, entries, result = reply
        async with self._updating:
            if revision > self._revision:
                await self._read_revised()
                self._revision = revision
            if journal - len(entries) > self._journal:
                await self._read_totals()
            elif journal > self._journal:
                self._apply(b"".join(entries[self._journal - journal :]))
                self._journal = journal
        self.fresh_at = max(self.fresh_at, asked_at)
        return bytes(result)

    def _apply(self, packed: bytes) -> None:
        """Rows are absolute, so of several for one slot the last one counts."""
        rows = np.frombuffer(packed, "<f8").reshape(-1, 1 + len(Counter))
        if len(rows) < 24:
            for row in rows:
                experiment, arm = divmod(int(row[0]), ARMS)
                self.numbered[experiment].make_room(arm)
                self.numbered[experiment].rows[arm] = row[1:]
            return
        slots, newest = np.unique(rows[::-1, 0].astype(np.int64), return_index=True)
        rows, (experiments, arms) = rows[::-1, 1:][newest], np.divmod(slots, ARMS)
        numbers, firsts = np.unique(experiments, return_index=True)
        ends = [*firsts[1:].tolist(), len(rows)]
        for number, first, end in zip(numbers.tolist(), firsts.tolist(), ends, strict=True):
            self.numbered[number].make_room(arms[end - 1])
            self.numbered[number].rows[arms[first:end]] = rows[first:end]

    async def _read_totals(self) -> None:
        """Rows that change during the scan are in the journal, after the position noted first."""
        redis, key = self.store.redis, self.store.key
        journal = int(await redis.hget(key("state"), "journal") or 0)
        rows = [row async for _, row in redis.hscan_iter(key("totals"), count=5000)]
        await self._read_revised()
        self._apply(b"".join(rows))
        self._journal = journal

    async def _read_revised(self) -> None:
        redis, key = self.store.redis, self.store.key
        revisions = await redis.hgetall(key("revisions"))
        revised = {name.decode() for name, _ in revisions.items() - self._revisions.items()}
        if "experiments" in revised:
            names = await redis.lrange(key("experiments"), len(self.numbered), -1)
            for name, scale in zip(names, await self._fields("scales", names), strict=True):
                number = len(self.numbered) + 1
                roster = Roster(name.decode(), number, msgspec.json.decode(scale, type=Scale))
                self.rosters[roster.name] = self.numbered[number] = roster
        if rosters := self._named_in(revised, "arms"):
            reads = redis.pipeline(transaction=False)
            for roster in rosters:
                reads.lrange(key(f"arms:{roster.number}"), len(roster.arms), -1)
            for roster, names in zip(rosters, await reads.execute(), strict=True):
                roster.add_arms([name.decode() for name in names])
        if "arm_states" in revised:
            for slot, text in (await redis.hgetall(key("arm_states"))).items():
                number, arm = divmod(int(slot), ARMS)
                if (found := self.numbered.get(number)) and arm <= len(found.arms):
                    found.states[arm] = ArmState.parse(text.decode())
                    found.edition += 1
        rosters = self._named_in(revised, "memory")
        memories = await self._fields("memories", [roster.number for roster in rosters])
        for roster, memory in zip(rosters, memories, strict=True):
            roster.read_memory(memory)
        self._revisions = revisions

    def _named_in(self, revised: set[str], aspect: str) -> list[Roster]:
        parts = (name.partition(":") for name in revised)
        numbers = [int(number) for kind, _, number in parts if kind == aspect]
        if not self.numbered.keys() >= set(numbers):
            raise LedgerChanged
        return [self.numbered[number] for number in numbers]

    async def _fields(self, name: str, fields: Sequence[object]) -> list[bytes]:
        values = await self.store.redis.hmget(self.store.key(name), fields) if fields else []
        if None in values:
            raise LedgerChanged
        return list(values)


def for_lua(additions: Sequence[tuple[int, int, float]]) -> list[tuple[int, int, float]]:
    return [(slot, int(column) + 1, amount) for slot, column, amount in additions]
