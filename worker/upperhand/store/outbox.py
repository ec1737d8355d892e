"""Output that is committed to Redis, and perhaps not yet in Kafka."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from upperhand.runtime.sequences import picked
from upperhand.store.connection import Store
from upperhand.store.records import Closed, Decision

_PARTS = ("result", "draft", "records", "ids")


class Amendments(msgspec.Struct, array_like=True):
    """Where the ledger overruled the drafted decisions, by the requests' positions."""

    repeats: list[int]
    paused: list[bool]
    overloaded: list[int]
    originals: list[Decision]


_decode_amendments = msgspec.msgpack.Decoder(Amendments).decode
_decode_pulls = msgspec.msgpack.Decoder(tuple[list[int], list[int], list[int], list[Closed]]).decode
_decode_ids = msgspec.msgpack.Decoder(tuple[Any, list[str], list[str | None]]).decode


class Pulls(NamedTuple):
    """Laid out as `Openings` is. `users` are those of the requests."""

    ids: list[str]
    users: list[str | None]
    kinds: list[int]
    experiments: list[int]
    decisions: list[Closed]


@dataclass(slots=True)
class Entry:
    """Of a commit, with its `draft` and `records`; or of a closing, with its `ids`."""

    name: str
    result: bytes
    draft: bytes = b""
    records: bytes = b""
    ids: bytes = b""

    def amendments(self) -> Amendments:
        return _decode_amendments(self.result)

    def drafted(self) -> list[Decision]:
        return msgspec.msgpack.decode(self.records, type=list[Decision])

    def pulls(self) -> Pulls:
        _, ids, users = _decode_ids(self.ids)
        places, kinds, experiments, decisions = _decode_pulls(self.result)
        return Pulls(picked(ids, places), picked(users, places), kinds, experiments, decisions)


def entry_name(time: int, writer: str, sequence: int) -> str:
    return f"{time}:{writer}:{sequence}"


def fields_of(name: str) -> list[str]:
    return [f"{name}+{part}" for part in _PARTS]


async def names_before(store: Store, time: int) -> list[str]:
    fields = await store.redis.hkeys(store.key("outbox"))
    names = {field.decode().partition("+")[0] for field in fields}
    return sorted(name for name in names if int(name.partition(":")[0]) < time)


async def read_entry(store: Store, name: str) -> Entry | None:
    """None if it has been delivered meanwhile."""
    parts = await store.redis.hmget(store.key("outbox"), fields_of(name))
    return parts[0] and Entry(name, *(part or b"" for part in parts))
