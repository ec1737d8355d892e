"""A ledger's experiments and arms, which it numbers from 1, and their settings and states."""

from collections.abc import Mapping, Sequence
from enum import Flag, auto
from itertools import chain
from typing import TypeVar

import msgspec

from upperhand.runtime import limits
from upperhand.store.connection import lua
from upperhand.store.ledger import LedgerChanged, LedgerStore

CATALOG_KEYS = (
    *("experiments", "experiments:numbers", "scales", "settings", "arm_states", "revisions"),
    "archives",
)
Scale = tuple[str, float, float]
"""The reward type, and the lowest and highest reward."""

T = TypeVar("T")

_NAMES_A_CALL = 5000


class ArmState(Flag):
    """What people have done to an arm by hand."""

    ADDED = auto()
    PAUSED = auto()
    REMOVED = auto()

    @property
    def text(self) -> str:
        return " ".join(str(state.name).lower() for state in self)

    @classmethod
    def parse(cls, text: str) -> "ArmState":
        return cls(sum(cls[word.upper()].value for word in text.split()))


class Catalog:
    """Numbers never change. Each write raises the ledger's revision, by which mirrors notice it."""

    def __init__(self, ledger: LedgerStore) -> None:
        self._store, self._redis, self._key = ledger.store, ledger.store.redis, ledger.key

    async def register_experiments(self, scales: Mapping[str, Scale]) -> None:
        if scales:
            encoded = {name: msgspec.json.encode(scale) for name, scale in scales.items()}
            await self._redis.hset(self._key("scales"), mapping=encoded)
            await self._register("experiments", list(scales), 2**31)

    async def register_arms(self, experiment: int, names: Sequence[str]) -> None:
        """Those past the limit are left out, which a refreshed mirror shows."""
        await self._register(f"arms:{experiment}", names, limits.ARMS_IN_EXPERIMENT)

    async def _register(self, part: str, names: Sequence[str], limit: int) -> None:
        keys = list(map(self._key, ("state", f"{part}:numbers", part, "revisions")))
        script = self._store.script(lua("register", flags="allow-oom"))
        for first in range(0, len(names), _NAMES_A_CALL):
            await script(keys, [part, limit, *names[first : first + _NAMES_A_CALL]])

    async def set_arm_state(self, experiment: int, arm: int, state: ArmState) -> None:
        await self._revise("arm_states", {f"{experiment} {arm}": state.text})

    async def set_listings(self, listings: Mapping[str, object]) -> None:
        """Copies of the control topic's, for `status`, which must work while Kafka is away."""
        await self._copy("settings", listings)

    async def set_archives(self, archives: Mapping[str, object]) -> None:
        await self._copy("archives", archives)

    async def _copy(self, part: str, values: Mapping[str, object]) -> None:
        """None deletes a name."""
        script, names = self._store.script(lua("copy", flags="allow-oom")), list(values)
        for first in range(0, len(names), _NAMES_A_CALL):
            pairs = (
                (name, b"" if values[name] is None else msgspec.msgpack.encode(values[name]))
                for name in names[first : first + _NAMES_A_CALL]
            )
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

    async def _revise(self, part: str, fields: Mapping[str, str | bytes]) -> None:
        if fields:
            script = self._store.script(lua("revise", flags="allow-oom"))
            keys = list(map(self._key, ("state", part, "revisions")))
            await script(keys, [part, *chain.from_iterable(fields.items())])

    async def revisions(self) -> dict[str, int]:
        """For each part of the catalog, the revision at which it last changed."""
        stored = await self._redis.hgetall(self._key("revisions"))
        return {part.decode(): int(revision) for part, revision in stored.items()}

    async def experiments(self, known: int) -> list[tuple[str, Scale]]:
        """All but the first `known`."""
        names = await self._redis.lrange(self._key("experiments"), known, -1)
        scales = await self._redis.hmget(self._key("scales"), names) if names else []
        if None in scales:
            raise LedgerChanged
        pairs = zip(names, scales, strict=True)
        return [(name.decode(), msgspec.json.decode(scale, type=Scale)) for name, scale in pairs]

    async def arms(self, known: Mapping[int, int]) -> list[list[str]]:
        """For each of these experiments, all its arms but as many as are known."""
        reads = self._redis.pipeline(transaction=False)
        for experiment, count in known.items():
            reads.lrange(self._key(f"arms:{experiment}"), count, -1)
        return [[name.decode() for name in names] for names in await reads.execute()]

    async def arm_states(self) -> list[tuple[int, int, ArmState]]:
        stored = await self._redis.hgetall(self._key("arm_states"))
        places = (map(int, field.split()) for field in stored)
        states = (ArmState.parse(text.decode()) for text in stored.values())
        return [(number, arm, state) for (number, arm), state in zip(places, states, strict=True)]

    async def keys(self) -> list[str]:
        numbers = range(1, await self._redis.llen(self._key("experiments")) + 1)
        arms = [f"arms:{number}{part}" for number in numbers for part in ("", ":numbers")]
        return list(map(self._key, (*arms, *CATALOG_KEYS)))
