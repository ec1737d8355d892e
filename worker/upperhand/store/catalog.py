"""A ledger's experiments and arms, which it numbers from 1, and their settings and states."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Flag, auto
from itertools import chain
from typing import Any, NamedTuple, Protocol, TypeVar

import msgspec

from upperhand.runtime import limits
from upperhand.store.connection import lua
from upperhand.store.ledger import LedgerStore

Scale = tuple[str, float, float]
"""The reward type, and the lowest and highest reward."""
T = TypeVar("T")

# In the order in which catalog.lua names them.
_LEDGER_KEYS = "state", "journal", "undelivered", "snapshots"
_OWN_KEYS = "revisions", "experiments", "experiments:numbers", "experiments:free"
_ARM_KEYS = "", ":numbers", ":free", ":states", ":seen"
_NAMES_A_CALL = 2000
# Output that has waited this long, in ms, may be older than what is about to be freed.
_OUTPUT_AGE = 2000


class ArmState(Flag):
    """What has been done to an arm, or to its place."""

    ADDED = auto()
    PAUSED = auto()
    REMOVED = auto()
    RETIRED = auto()
    """Its place is freed once its decisions have closed."""
    FREE = auto()

    @property
    def text(self) -> str:
        return " ".join(str(state.name).lower() for state in self)

    @classmethod
    def parse(cls, text: str) -> "ArmState":
        return cls(sum(cls[word.upper()].value for word in text.split()))


class Place(NamedTuple):
    """The state of an arm's number."""

    state: ArmState = ArmState(0)
    retired_at: int = 0

    @property
    def text(self) -> str:
        return f"{self.state.text}@{self.retired_at}" if self.retired_at else self.state.text

    @classmethod
    def parse(cls, text: bytes | None) -> "Place":
        words, _, time = (text or b"").decode().partition("@")
        return cls(ArmState.parse(words), int(time or 0))


class Entry(NamedTuple):
    """The experiment that holds a number."""

    name: str
    scale: Scale
    since: int
    """The journal's position when it got the number."""
    archived_at: int

    @classmethod
    def parse(cls, text: bytes) -> "Entry":
        since, archived_at, description = text.split(b" ", 2)
        name, scale = msgspec.json.decode(description, type=tuple[str, Scale])
        return cls(name, scale, int(since), int(archived_at))


class Holder(Protocol):
    """One experiment's hold on a number. A call for one that has ended does nothing."""

    number: int
    since: int


class Revised(NamedTuple):
    """The parts of a catalog that have changed, up to `revision`."""

    revision: int
    experiments: list[int]
    grown: list[int]
    places: list[tuple[int, int]]


class Catalog:
    """Each write raises the ledger's revision, by which mirrors notice it.

    A number is used again only after it was freed, when nothing in the ledger refers to it.
    """

    def __init__(self, ledger: LedgerStore) -> None:
        self._store, self._redis, self._key = ledger.store, ledger.store.redis, ledger.key
        self._seen = ledger.seen

    async def register_experiments(self, scales: Mapping[str, Scale]) -> None:
        pairs = [(name, msgspec.json.encode((name, s)).decode()) for name, s in scales.items()]
        for some in _pieces(pairs):
            await self._run("register_experiments", None, experiments=some)

    async def register_arms(
        self, holder: Holder, names: Sequence[str], leaving: int = 0, in_order: bool = False
    ) -> None:
        """Those past the limit are left out. The `leaving` arms do not count toward it."""
        limit = limits.ARMS_IN_EXPERIMENT + min(leaving, limits.ARMS_IN_EXPERIMENT)
        for some in _pieces(names):
            await self._run("register_arms", holder, names=some, limit=limit, in_order=in_order)

    async def replace_states(
        self, holder: Holder, changes: Mapping[int, tuple[Place, Place]]
    ) -> None:
        """Each arm goes from the first to the second, unless it has changed meanwhile."""
        for some in _pieces([(arm, old.text, new.text) for arm, (old, new) in changes.items()]):
            await self._run("replace_states", holder, changes=some)

    async def bar_arms(self, holder: Holder, barred: Sequence[str], allowed: Sequence[str]) -> None:
        for some in _pieces(barred):
            await self._run("bar_arms", holder, barred=some, allowed=[])
        for some in _pieces(allowed):
            await self._run("bar_arms", holder, barred=[], allowed=some)

    async def free_arms(self, holder: Holder, places: Mapping[int, Place], entry: bytes) -> None:
        """`entry` goes into the journal. It may do nothing, which a refreshed mirror shows."""
        arms = [(arm, place.text) for arm, place in places.items()]
        await self._run("free_arms", holder, entry, arms=arms, output_age=_OUTPUT_AGE)

    async def unname(self, numbers: Mapping[str, int], now: int) -> None:
        for some in _pieces(list(numbers.items())):
            await self._run("unname", None, experiments=some, now=str(now))

    async def free_experiment(self, holder: Holder, entry: bytes) -> None:
        """As `free_arms` does."""
        await self._run("free_experiment", holder, entry, output_age=_OUTPUT_AGE)

    async def note_seen(
        self, holder: Holder, members: Sequence[int | str], now: int, unless_known: bool = False
    ) -> None:
        """A member is an arm's number, or a word for something that the whole experiment saw."""
        for some in _pieces(members):
            await self._run("note_seen", holder, members=some, now=now, unless_known=unless_known)

    async def last_seen(self, holder: Holder, member: str) -> int:
        """It is 0 if none is noted."""
        return int(await self._redis.zscore(self._key(f"arms:{holder.number}:seen"), member) or 0)

    async def all_seen(self, holder: Holder) -> dict[str, int]:
        scan = self._redis.zscan_iter(self._key(f"arms:{holder.number}:seen"), count=_NAMES_A_CALL)
        return {member.decode(): int(time) async for member, time in scan}

    async def _run(self, name: str, holder: Holder | None, *arguments: bytes, **call: Any) -> None:
        parts = [*_LEDGER_KEYS, *_OWN_KEYS]
        if holder:
            parts += [f"arms:{holder.number}{part}" for part in _ARM_KEYS]
            call |= {"experiment": holder.number, "since": holder.since}
        script = self._store.script(lua("catalog", name, flags="allow-oom"))
        packed = msgspec.msgpack.encode(call | {"epoch": self._seen.epoch})
        await script(list(map(self._key, parts)), [packed, *arguments])

    async def set_listings(self, listings: Mapping[str, object]) -> None:
        """Copies of the control topic's, for `status`, which must work while Kafka is away."""
        await self._copy("settings", listings)

    async def set_archives(self, archives: Mapping[str, object]) -> None:
        await self._copy("archives", archives)

    async def _copy(self, part: str, values: Mapping[str, object]) -> None:
        """None deletes a name."""
        script = self._store.script(lua("copy", flags="allow-oom"))
        for some in _pieces(list(values.items())):
            pairs = ((k, b"" if v is None else msgspec.msgpack.encode(v)) for k, v in some)
            await script([self._key("state"), self._key(part)], [*chain.from_iterable(pairs)])

    async def listings(self, kind: type[T], only: str | None = None) -> dict[str, T]:
        return await self._copies("settings", kind, only)

    async def archives(self, kind: type[T], only: str | None = None) -> dict[str, T]:
        return await self._copies("archives", kind, only)

    async def count_archives(self) -> int:
        return int(await self._redis.hlen(self._key("archives")))

    async def _copies(self, part: str, kind: type[T], only: str | None) -> dict[str, T]:
        key, decode = self._key(part), msgspec.msgpack.Decoder(kind).decode
        if only is not None:
            value = await self._redis.hget(key, only.encode(errors="replace"))
            return {only: decode(value)} if value else {}
        scan = self._redis.hscan_iter(key, count=1000)
        return {name.decode(): decode(value) async for name, value in scan}

    async def revised_since(self, revision: int) -> Revised:
        key, found = self._key("revisions"), Revised(revision, [], [], [])
        for part, score in await self._redis.zrangebyscore(
            key, f"({revision}", "+inf", withscores=True
        ):
            number, _, arm = part.partition(b" ")
            if arm.isdigit():
                found.places.append((int(number), int(arm)))
            else:
                (found.grown if arm else found.experiments).append(int(number))
            revision = int(score)
        return found._replace(revision=revision)

    async def entries(self, numbers: Sequence[int]) -> list[Entry | None]:
        """None for a number that is free."""
        key = self._key("experiments")
        found = [await self._redis.hmget(key, some) for some in _pieces(numbers)]
        return [text and Entry.parse(text) for text in chain.from_iterable(found)]

    async def arms(self, known: Mapping[int, int]) -> list[list[str]]:
        """For each of these experiments, all its arms but as many as are known."""
        found = await self._read(("LRANGE", f"arms:{n}", count, -1) for n, count in known.items())
        return [[name.decode() for name in names] for names in found]

    async def places(self, places: Sequence[tuple[int, int]]) -> list[tuple[str, Place]]:
        """The name and the state of each of these arms, given with its experiment."""
        states = await self._read(("HGET", f"arms:{n}:states", arm) for n, arm in places)
        names = await self._read(("LINDEX", f"arms:{n}", arm - 1) for n, arm in places)
        return [((n or b"").decode(), Place.parse(s)) for n, s in zip(names, states, strict=True)]

    async def _read(self, commands: Iterable[tuple[Any, ...]]) -> list[Any]:
        found = []
        for some in _pieces(list(commands)):
            reads = self._redis.pipeline(transaction=False)
            for command, part, *arguments in some:
                reads.execute_command(command, self._key(part), *arguments)
            found += await reads.execute()
        return found

    async def keys(self) -> list[str]:
        numbers = map(int, await self._redis.hkeys(self._key("experiments")))
        arms = [f"arms:{number}{part}" for number in numbers for part in _ARM_KEYS]
        return list(map(self._key, (*arms, "settings", "archives", *_OWN_KEYS)))


def _pieces(items: Sequence[T]) -> list[Sequence[T]]:
    return [items[first : first + _NAMES_A_CALL] for first in range(0, len(items), _NAMES_A_CALL)]
