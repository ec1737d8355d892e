"""The stored form of the log: the keys and values of the trainer's table.

A segment is some of one experiment's outcomes, as an Arrow stream in which each column is
compressed by itself, so that a reader pays only for the columns that it asks for. Columns are
found by name, and one that a segment lacks is null, so adding a column needs no new format.

A segment is written once, under a fresh key, and deleted only when other segments hold its
unexpired rows. Two trainers that both believe they own a partition can therefore repeat rows, but
never lose one.
"""

import math
import secrets
from collections.abc import Iterator, Sequence

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from upperhand.log.schema import SCHEMA
from upperhand.runtime.errors import BadInput

FORMAT_VERSION = 2
SEGMENT_BYTES = 500 * 1024
POSITION_KEY = b"position"

_WRITING = pa.ipc.IpcWriteOptions(compression=pa.Codec("zstd", 1), use_threads=False)


class UnreadableLog(BadInput):
    """The table holds something that this release cannot read."""


class Segment(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A segment's key, which says all that upkeep needs to know without reading its value."""

    format: int
    experiment: str
    name: str
    rows: int
    size: int
    oldest: int
    newest: int
    """When the first and the last of its rows entered the log."""
    offset: int
    """How far the outcomes topic had been read when the last did."""

    @property
    def key(self) -> bytes:
        return msgspec.json.encode(self)


class Position(msgspec.Struct, frozen=True):
    """The partition's outcomes before `offset` are in the table. The last entered at `time`."""

    offset: int = 0
    time: int = -1


class _Versioned(msgspec.Struct, array_like=True):
    """The start of a segment's key in any format."""

    format: int


def segment_of(key: bytes | None) -> Segment | None:
    """None for a key that is not a segment's."""
    try:
        version = msgspec.json.decode(key or b"", type=_Versioned).format
        if version <= FORMAT_VERSION:
            return msgspec.json.decode(key or b"", type=Segment)
    except (ValueError, RecursionError):
        return None
    raise UnreadableLog(
        f"the log has a segment of format version {version}, and this release reads up to "
        f"{FORMAT_VERSION}: upgrade Upperhand"
    )


def position_of(value: bytes | None) -> Position:
    return msgspec.json.decode(value, type=Position) if value else Position()


def encode(experiment: str, table: pa.Table, offset: int) -> Iterator[tuple[Segment, bytes]]:
    """As many segments as the rows need."""
    start, step = 0, 8192
    while start < len(table):
        left = len(table) - start
        rows = table.slice(start, math.ceil(left / math.ceil(left / step)))
        value = _to_bytes(rows)
        step = max(1, int(0.9 * len(rows) * SEGMENT_BYTES / len(value)))
        # One row is at most a message, which fits Kafka's limit even if it does not fit ours.
        if len(value) <= SEGMENT_BYTES or len(rows) == 1:
            oldest, newest = pc.min_max(rows["entered"]).as_py().values()
            facts = len(rows), len(value), oldest, newest, offset
            yield Segment(FORMAT_VERSION, experiment, secrets.token_hex(8), *facts), value
            start += len(rows)


def _to_bytes(rows: pa.Table) -> bytes:
    columns = [column.combine_chunks() for column in rows.columns]
    # A slice keeps its parent's whole dictionary, which may name other experiments' arms.
    columns = [
        column.dictionary_decode().dictionary_encode()
        if isinstance(column, pa.DictionaryArray) and len(column.dictionary) > 1
        else column
        for column in columns
    ]
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, SCHEMA, options=_WRITING) as writer:
        writer.write_batch(pa.record_batch(columns, schema=SCHEMA))
    value: bytes = sink.getvalue().to_pybytes()
    return value


def decode(value: bytes, columns: Sequence[str]) -> pa.Table:
    try:
        stored = pa.ipc.open_stream(value).schema.names
        wanted = [place for place, name in enumerate(stored) if name in columns]
        # Arrow reads all columns if it is asked for none.
        options = pa.ipc.IpcReadOptions(included_fields=wanted or [0], use_threads=False)
        table = pa.ipc.open_stream(value, options=options).read_all()
    except (pa.ArrowException, OSError) as error:
        raise UnreadableLog(f"a segment of the log is damaged: {error}") from error
    for absent in (SCHEMA.field(name) for name in columns if name not in stored):
        table = table.append_column(absent, pa.nulls(len(table), absent.type))
    return table.select(columns)
