"""The ledgers under one prefix: which is in use, and how a spare is built and takes its place."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import msgspec

from upperhand.runtime.errors import BadInput, Unreachable
from upperhand.store.catalog import Catalog
from upperhand.store.connection import Store, lua
from upperhand.store.ledger import SCRIPT_KEYS, LedgerChanged, LedgerStore

FORMAT = 2
ROOT = "state"
"""The hash that holds the format, and the names of the ledger in use and of the spares."""
MIGRATING = "migrating"
"""A field of `ROOT`, which stands from the start of a migration until the old keys are gone."""

Periods = tuple[tuple[int, int], ...]

_LOCK_MS = 5000
_KEYS_A_CALL = 1000


async def stored_format(store: Store) -> int | None:
    """None when Redis holds nothing under the prefix. A newer format is refused."""
    found = await store.redis.hget(store.key(ROOT), "format")
    if found and int(found) > FORMAT:
        raise BadInput(
            f"the data in Redis at {store.address} has format {int(found)}, and this release "
            f"reads format {FORMAT}; upgrade Upperhand"
        )
    return int(found) if found else None


async def has_older_data(store: Store) -> bool:
    """Whether an earlier release's ledger is still there, or any of it after a migration."""
    found = await stored_format(store)
    is_migrating = found and await store.redis.hexists(store.key(ROOT), MIGRATING)
    return found is not None and (found < FORMAT or bool(is_migrating))


async def name_in_use(store: Store) -> str:
    """It is empty if no ledger is in use."""
    await stored_format(store)
    name: bytes = await store.redis.hget(store.key(ROOT), "ledger") or b""
    return name.decode()


async def open_named(store: Store, name: str) -> tuple[LedgerStore, Periods]:
    """Also the periods that this ledger leaves out. Raises `LedgerChanged` if there is none."""
    ledger = LedgerStore(store, name)
    epoch, excluded = await store.redis.hmget(ledger.key("state"), ["epoch", "excluded"])
    if not (epoch and excluded):
        raise LedgerChanged
    ledger.seen.epoch = epoch.decode()
    return ledger, msgspec.json.decode(excluded, type=Periods)


async def create_spare(store: Store, excluded: Periods = (), closed_before: int = 0) -> str:
    """Returns the name of an empty ledger, which no selector uses until `switch`."""
    ledger = LedgerStore(store, secrets.token_hex(4))
    state = {"excluded": msgspec.json.encode(excluded), "closed": closed_before}
    await store.redis.hset(store.key(ROOT), f"spare:{ledger.name}", 1)
    await store.redis.hset(ledger.key("state"), mapping=state | {"epoch": _new_epoch()})
    return ledger.name


async def switch(store: Store, spare: str, expected: str) -> bool:
    """Atomic. False if `expected` is no longer the one in use, or the spare was discarded."""
    states = [LedgerStore(store, name).key("state") for name in (spare, expected)]
    script = store.script(lua("switch", flags="allow-oom"))
    await script([store.key(ROOT), *states], [spare, expected, FORMAT, _new_epoch()])
    return await name_in_use(store) == spare


async def start_new_epoch(ledger: LedgerStore) -> None:
    """Every process that knows the ledger under its present epoch gets `LedgerChanged`."""
    script = ledger.store.script(lua("swap", flags="allow-oom"))
    await script([ledger.key("state")], ["epoch", ledger.seen.epoch, _new_epoch()])


async def discard_spares(store: Store) -> None:
    """Only the holder of `building` may call it."""
    for field in await store.redis.hkeys(store.key(ROOT)):
        if field.startswith(b"spare:"):
            ledger = LedgerStore(store, field.decode().removeprefix("spare:"))
            await unlink(store, [*map(ledger.key, SCRIPT_KEYS), *await Catalog(ledger).keys()])
            await store.redis.hdel(store.key(ROOT), field)


async def unlink(store: Store, keys: Sequence[str]) -> None:
    for first in range(0, len(keys), _KEYS_A_CALL):
        await store.redis.unlink(*keys[first : first + _KEYS_A_CALL])


@asynccontextmanager
async def building(store: Store) -> AsyncIterator[None]:
    """Waits until nobody else builds a ledger, and leaves no spare behind, nor a killed builder's.

    The lock only saves work. If two ever build at once, `switch` still takes just one.
    """
    key, token = store.key("building"), secrets.token_hex(8).encode()
    while not await store.redis.set(key, token, nx=True, px=_LOCK_MS):  # noqa: ASYNC110
        await asyncio.sleep(0.1)

    async def hold() -> None:
        while True:
            await asyncio.sleep(1)
            with suppress(Unreachable), store.reaching():
                await store.redis.set(key, token, nx=True, px=_LOCK_MS)
                await store.redis.pexpire(key, _LOCK_MS)

    holding = asyncio.create_task(hold())
    try:
        await discard_spares(store)
        yield
    finally:
        holding.cancel()
        with suppress(Unreachable), store.reaching():
            if await store.redis.get(key) in (token, None):
                await discard_spares(store)
                await store.redis.delete(key)


def _new_epoch() -> str:
    return secrets.token_hex(8)
