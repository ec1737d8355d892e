"""What is kept of an archived experiment, packed so that it takes a few hundred bytes."""

import zlib
from typing import Any, Self

import msgspec

from upperhand.control.records import Archive, Change, ExperimentRecord, Origin, Scale

# Words that most archives hold. Stored archives depend on this text, so it can never change.
_WORDS = (
    "rating amount max policy holdout sticky metrics archive_after conclude_within retire_after "
    "window arms name count_on selection impression click file admin template rule set reopened "
    "concluded archived open waiting outcomes unmatched model paused removed selections pulls "
    "observed imported_pulls reward_sum imported_reward_sum state in_play mean low high "
    "probability_best"
)
_COMMON = msgspec.msgpack.encode(_WORDS.split())


class Remains(msgspec.Struct, array_like=True):
    """The contents of an `Archive`. A field that is added goes last, and needs a default."""

    scale: Scale
    settings: dict[str, Any] | None
    windows: list[tuple[int, int]]
    origin: Origin
    changes: list[tuple[int, str, str, str]]
    """The time, action, detail and author of each."""
    figures: dict[str, Any]
    """Its last `status`."""

    @classmethod
    def of(cls, record: ExperimentRecord, changes: list[Change], figures: dict[str, Any]) -> Self:
        brief = [(change.time, change.action, change.detail, change.by) for change in changes]
        return cls(record.scale, record.settings, record.windows, record.origin, brief, figures)

    @classmethod
    def unpack(cls, archive: Archive) -> Self:
        packed = zlib.decompressobj(-15, _COMMON).decompress(archive.remains)
        return msgspec.msgpack.decode(packed, type=cls)

    def pack(self) -> bytes:
        deflater = zlib.compressobj(wbits=-15, zdict=_COMMON)
        return deflater.compress(msgspec.msgpack.encode(self)) + deflater.flush()

    def record(self, name: str) -> ExperimentRecord:
        return ExperimentRecord(name, self.scale, self.settings, self.windows, origin=self.origin)

    def changes_of(self, name: str) -> list[Change]:
        return [Change(name, "", *change) for change in self.changes]
