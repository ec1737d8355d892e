"""The ledger as a whole: how far it has got, and how it is set aside and replaced."""

import uuid
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

import msgspec

from upperhand.runtime.clock import milliseconds
from upperhand.store.catalog import ledger_id
from upperhand.store.connection import Store, lua
from upperhand.store.mirror import KEYS, LedgerChanged, Mirror
from upperhand.store.records import FORMAT

_CATALOG = ("experiments", "experiments:numbers", "scales", "revisions", "memories")


class Stage(StrEnum):
    IN_USE = ""
    STOPPED = "stopped"
    """Only a rebuild may write. The outbox is still the service's."""
    FILLING = "filling"
    """It holds a part of a rebuild, and nothing that Kafka lacks."""


class Settled(NamedTuple):
    before: int
    """All that was due before this time has closed, but for chunks that straddle it."""
    lead: int
    """No request of the last window waited longer than this to be read."""
    outbox: list[str]


async def stage_of(store: Store) -> Stage | None:
    """None when there is no ledger."""
    if not await ledger_id(store):
        return None
    return Stage((await store.redis.hget(store.key("state"), "rebuilding") or b"").decode())


async def rename(store: Store, ledger: str, stage: Stage, *emptied: str) -> str | None:
    """Every mirror then raises `LedgerChanged`. Returns the new id, or None if it had another."""
    keys, new = [store.key(name) for name in ("state", *emptied)], uuid.uuid4().hex
    script = store.script(lua("replace", flags="allow-oom"))
    return new if await script(keys, [ledger, new, FORMAT, stage.value]) else None


async def empty(store: Store, ledger: str) -> str:
    """Leaves a ledger for a rebuild to fill, and returns its id. The models stay."""
    numbers = range(1, await store.redis.llen(store.key("experiments")) + 1)
    arms = [f"arms:{number}{part}" for number in numbers for part in ("", ":numbers")]
    if new := await rename(store, ledger, Stage.FILLING, *KEYS, *_CATALOG, *arms):
        return new
    raise LedgerChanged


async def settled(
    mirror: Mirror, partitions: Sequence[str], as_of: int, longest_window: int, every: int
) -> Settled | None:
    """None while closing is under way, or within `every` of the last answer to any selector.

    The mirror is left as of the same moment.
    """
    call = {"partitions": partitions, "as_of": as_of, "longest": longest_window, "every": every}
    script = lua("journal", "settled", flags="allow-oom")
    result = await mirror.call(script, call | {"now": milliseconds()})
    return msgspec.msgpack.decode(result, type=Settled) if result else None


async def note_oldest_request(store: Store, time: int) -> None:
    """Without it, `settled` takes a new ledger's first requests to be of any age."""
    await store.redis.hset(store.key("state"), "progress", msgspec.msgpack.encode([(0, time)]))


async def in_outbox(store: Store, fields: Sequence[str]) -> bool:
    return not {
        field.decode() for field in await store.redis.hkeys(store.key("outbox"))
    }.isdisjoint(fields)


async def read_through(store: Store) -> dict[str, int]:
    """For each input partition, a time before which all of it is counted."""
    stored = await store.redis.hgetall(store.key("read_through"))
    return {name.decode(): int(time) for name, time in stored.items()}


async def count_open(store: Store) -> int:
    return int(await store.redis.hlen(store.key("open")))
