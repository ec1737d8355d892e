"""What Redis says of itself. It changes nothing."""

from dataclasses import dataclass
from typing import Any

from redis.exceptions import ResponseError

from upperhand.store.connection import Store

# Declared as a writer, so that it is refused wherever the real scripts would be.
_TRIAL = "#!lua\nreturn redis.call('DEL', KEYS[1])"


@dataclass(frozen=True)
class RedisFacts:
    """What `doctor` judges Redis by."""

    info: dict[str, Any]
    """Empty if the account may not ask."""
    snapshots: bool | None
    """None if the account may not ask, as on most managed services."""
    script_refusal: str | None


async def inspect_redis(store: Store) -> RedisFacts:
    with store.reaching():
        info, saving = (
            await _if_allowed(store, "INFO"),
            await _if_allowed(store, "CONFIG GET", "save"),
        )
        refusal = None
        try:
            await store.script(_TRIAL)([store.key("absent")])
        except ResponseError as error:
            refusal = str(error)
    return RedisFacts(info, bool(saving["save"]) if "save" in saving else None, refusal)


async def _if_allowed(store: Store, *command: str) -> dict[str, Any]:
    try:
        return dict(await store.ask_server(*command))
    except ResponseError:
        return {}
