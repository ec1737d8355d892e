"""The queue of records to look at when they are due, with what events leave out of a decision."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import msgspec
import numpy as np
from cramjam import zstd

from upperhand.ledger.rules.events import HAS_CONTEXT, LISTED, Events, Indices, Lists
from upperhand.runtime.sequences import picked

TOKEN_BITS = 32


def tokens_of(events: Events, places: Indices) -> Indices:
    """They tell apart the selections of one record that may open its decision."""
    time, flags, event_type = (events[name][places] for name in ("time", "flags", "type"))
    has_details = flags & (LISTED | HAS_CONTEXT) > 0
    tokens: Indices = (time << 3 | has_details * 4 | event_type) % (1 << TOKEN_BITS)
    return tokens


class Chunk(msgspec.Struct, omit_defaults=True):
    """Rows that are due together. They are stored compressed, which halves what UUIDs take."""

    experiments: list[int] = []
    ids: list[str] = []
    openers: list[int] = []
    """The `tokens_of` the event whose decision the row closes. A mere reminder has 0."""
    users: list[str | None] = []
    arms: Lists = []
    exclude: Lists = []
    context: list[bytes | None] = []

    def only(self, rows: Sequence[int]) -> "Chunk":
        columns: tuple[Any, ...] = msgspec.structs.astuple(self)
        return Chunk(*(column and picked(column, rows) for column in columns))

    def by_due(self, dues: Indices) -> dict[int, bytes]:
        if not len(dues):
            return {}
        if dues.min() == dues.max():
            return {int(dues[0]): self.encode()}
        order = np.argsort(dues, kind="stable")
        times, firsts = np.unique(dues[order], return_index=True)
        groups = zip(times.tolist(), np.split(order, firsts[1:]), strict=True)
        return {due: self.only(rows.tolist()).encode() for due, rows in groups}

    def encode(self) -> bytes:
        return bytes(zstd.compress(msgspec.msgpack.encode(self), 1))

    @classmethod
    def decode(cls, stored: Iterable[bytes]) -> Self:
        return cls.joined([msgspec.msgpack.decode(zstd.decompress(s), type=cls) for s in stored])

    @classmethod
    def joined(cls, chunks: Sequence[Self]) -> Self:
        """A column that is empty in some of them holds None for their rows."""
        whole = cls()
        for name in cls.__struct_fields__:
            if any(getattr(chunk, name) for chunk in chunks):
                for chunk in chunks:
                    getattr(whole, name).extend(getattr(chunk, name) or [None] * len(chunk.ids))
        return whole
