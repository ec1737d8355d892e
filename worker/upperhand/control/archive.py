"""What is kept of an archived experiment, packed so that it takes a few hundred bytes."""

import zlib
from typing import Any, Self

import msgspec

from upperhand.control.records import Archive, Change, ExperimentRecord, Origin, Scale

# What most archives hold. Stored archives depend on this text, so it can never change.
_COMMON = (
    b'"rating","amount","max":"policy":"holdout":"sticky":"metrics":"retire_after":"paused",'
    b'"removed","file","admin","set","reopened",[["click",0.0,1.0],{"arms":[{"name":"'
    b'"count_on":"selection","count_on":"impression","window":"conclude_within":0.05,'
    b'"archive_after":"604800s"},"template",,"concluded","conclude_within"],,"archived",'
    b'"archive_after"]],"open":0,"waiting":0,"outcomes":,"unmatched":0,"model":null},{"0":[['
    b'{"arms":{"":{"selections":,"pulls":,"observed":,"imported_pulls":0,"reward_sum":.0,'
    b'"imported_reward_sum":0.0,"state":"in_play","mean":0.0,"low":0.0,"high":0.0,'
    b'"probability_best":0.'
)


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
    counters: dict[int, list[list[float]]]
    """Of the arms in `figures`, for the reward and each facet."""

    @classmethod
    def of(
        cls,
        record: ExperimentRecord,
        changes: list[Change],
        figures: dict[str, Any],
        counters: dict[int, list[list[float]]],
    ) -> Self:
        brief = [(change.time, change.action, change.detail, change.by) for change in changes]
        return cls(
            record.scale, record.settings, record.windows, record.origin, brief, figures, counters
        )

    @classmethod
    def unpack(cls, archive: Archive) -> Self:
        packed = zlib.decompressobj(-15, _COMMON).decompress(archive.remains)
        return msgspec.json.decode(packed, type=cls)

    def pack(self) -> bytes:
        deflater = zlib.compressobj(wbits=-15, zdict=_COMMON)
        return deflater.compress(msgspec.json.encode(self)) + deflater.flush()

    def record(self, name: str) -> ExperimentRecord:
        return ExperimentRecord(name, self.scale, self.settings, self.windows, origin=self.origin)

    def changes_of(self, name: str) -> list[Change]:
        return [Change(name, "", *change) for change in self.changes]
