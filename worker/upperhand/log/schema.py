"""Outcomes as Arrow columns, and back."""

from collections.abc import Iterable, Sequence
from itertools import chain, compress, count
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Meta

from upperhand.context.packing import pack, unpack
from upperhand.messages import (
    Context,
    Outcome,
    Position,
    Propensity,
    RewardValue,
    to_milliseconds,
    to_time,
)
from upperhand.runtime import limits
from upperhand.runtime.sequences import grouped
from upperhand.runtime.user_keys import position_term, text_keys, user_keys
from upperhand.streaming.runs import Headers, Record

_CODED = pa.dictionary(pa.int32(), pa.string())
_Name = Annotated[str, Meta(min_length=1, max_length=limits.NAME_LENGTH)]
_Text = Annotated[str, Meta(max_length=limits.NAME_LENGTH)]
_Count = Annotated[int, Meta(ge=0, lt=2**31)]
_Names = Annotated[list[_Name], Meta(max_length=limits.ARMS_IN_REQUEST)]
_Metrics = Annotated[dict[_Name, RewardValue], Meta(max_length=limits.METRICS)]

# For each field of an outcome, its column's type and the values that the log takes.
_FIELDS: dict[str, tuple[pa.DataType, Any]] = {
    "id": (pa.string(), _Name),
    "arm": (_CODED, _Name),
    "reward": (pa.float64(), RewardValue | None),
    "time": (pa.int64(), str),
    "user": (pa.string(), _Text | None),
    "propensity": (pa.float64(), Propensity | None),
    "policy": (_CODED, _Text | None),
    "model": (pa.int32(), _Count | None),
    "holdout": (pa.bool_(), bool),
    "eligible": (pa.int32(), _Count | None),
    "affinity": (pa.float64(), float | None),
    "arms": (pa.list_(pa.string()), _Names | None),
    "exclude": (pa.list_(pa.string()), _Names | None),
    "selected": (_CODED, _Name | None),
    "imported": (pa.bool_(), bool),
    "unprompted": (pa.bool_(), bool),
    "context": (pa.binary(), Context | None),  # as MessagePack
    "sticky": (pa.bool_(), bool),
    "suggested": (_CODED, _Name | None),
    "metrics": (pa.map_(pa.string(), pa.float64()), _Metrics | None),
    "position": (pa.int32(), Position | None),
}
SCHEMA = pa.schema(
    [(name, arrow_type) for name, (arrow_type, _) in _FIELDS.items()]
    + [("identity", pa.uint64()), ("user_key", pa.uint64()), ("entered", pa.int64())]
)

_TYPES = {"experiment": _Name} | {name: accepted for name, (_, accepted) in _FIELDS.items()}
# Times stay text, which Arrow parses many times faster than it converts `datetime` objects.
_Checked = msgspec.defstruct(
    "Outcome",
    [(f.name, _TYPES[f.name], f.default) for f in msgspec.structs.fields(Outcome)],
    gc=False,
)
_decode_checked = msgspec.json.Decoder(_Checked).decode
_decode_outcome = msgspec.json.Decoder(Outcome).decode
_UNUSABLE = (ValueError, TypeError, OverflowError, RecursionError)
_ENTERED_HEADER = "upperhand-entered"
_ROWS_AT_ONCE = 2048  # few enough to stay in the processor's cache
_ODD = np.uint64(0x9E3779B97F4A7C15)
_EARLIEST, _LATEST = -62_135_596_800_000, 253_402_300_799_999  # the years 1 and 9999


def decode_outcomes(records: Sequence[Record]) -> tuple[dict[str, pa.Table], list[int]]:
    """Each experiment's outcomes, and the offsets of the records that are not outcomes."""
    experiments: list[str] = []
    parts, unusable = [], []
    for start in range(0, len(records), _ROWS_AT_ONCE):
        some = records[start : start + _ROWS_AT_ONCE]
        try:
            values = list(map(attrgetter("value"), some))
            if max(map(len, values)) > limits.MESSAGE_BYTES:
                raise ValueError("too large")
            fields = _transposed(map(_decode_checked, values))
            times = _milliseconds(fields["time"])
        except _UNUSABLE:
            tried = [(record, _salvage(record.value)) for record in some]
            unusable += [record.offset for record, row in tried if row is None]
            some = [record for record, row in tried if row is not None]
            fields = _transposed(row for _, row in tried if row is not None)
            times = np.array(fields["time"], np.int64)
        experiments += fields["experiment"]
        parts.append(_table(fields, times, _entered(some)))

    if not experiments:
        return {}, unusable
    table, places = pa.concat_tables(parts), grouped(experiments)
    if len(places) == 1:
        return {experiments[0]: table}, unusable
    table = table.combine_chunks()
    return {name: table.take(taken) for name, taken in places.items()}, unusable


def entered_headers(table: pa.Table) -> list[Headers]:
    """For outcomes that are sent to the topic again, so that they expire no later."""
    return [[(_ENTERED_HEADER, b"%d" % time)] for time in table["entered"].to_pylist()]


def _entered(records: Sequence[Record]) -> Any:
    times = np.fromiter(map(attrgetter("timestamp"), records), np.int64, len(records))
    headers = list(map(attrgetter("headers"), records))
    for place in compress(count(), headers):
        text = dict(headers[place]).get(_ENTERED_HEADER) or b""
        if text.isdigit() and len(text) < 19:
            times[place] = min(times[place], int(text))
    return times


def _transposed(rows: Iterable[msgspec.Struct]) -> dict[str, list[Any]]:
    names = Outcome.__struct_fields__
    flat = list(chain.from_iterable(map(msgspec.structs.astuple, rows)))
    return {name: flat[place :: len(names)] for place, name in enumerate(names)}


def _milliseconds(texts: list[str]) -> Any:
    times = (
        pa.array(texts, pa.string()).cast(pa.timestamp("us", "UTC")).cast(pa.int64()).to_numpy()
        // 1000
    )
    if ((times < _EARLIEST) | (times > _LATEST)).any():
        raise ValueError("no such time")
    return times


def _salvage(value: bytes | None) -> Any:
    if value is None or len(value) > limits.MESSAGE_BYTES:
        return None
    try:
        row: Any = _decode_checked(value)
        row.time = to_milliseconds(_decode_outcome(value).time)
    except _UNUSABLE:
        return None
    return row if _EARLIEST <= row.time <= _LATEST else None


def table_of(outcomes: Sequence[Outcome], entered: int = 0) -> pa.Table:
    times = np.array([to_milliseconds(outcome.time) for outcome in outcomes], np.int64)
    return _table(_transposed(outcomes), times, np.full(len(outcomes), entered, np.int64))


def identities(ids: Sequence[str], times: Any) -> Any:
    """Of decisions. Stored segments hold identities, so this can never change."""
    return text_keys(ids) + times.view(np.uint64) * _ODD


def _table(fields: dict[str, list[Any]], times: Any, entered: Any) -> pa.Table:
    columns = {
        "time": times,
        "entered": entered,
        "identity": identities(fields["id"], times),
        "user_key": user_keys(fields["user"]),
    }
    if any(contexts := fields["context"]):
        packed = [pack(context) if context else None for context in contexts]
        columns["context"] = pa.array(packed, pa.binary())
    else:
        columns["context"] = pa.nulls(len(times), pa.binary())
    for name in _FIELDS.keys() - columns.keys():
        arrow_type = SCHEMA.field(name).type
        if arrow_type == _CODED:
            columns[name] = pc.dictionary_encode(pa.array(fields[name], pa.string()))
        else:
            columns[name] = pa.array(fields[name], arrow_type)
    if columns["position"].null_count < len(times):
        columns["identity"] += position_term(columns["position"].fill_null(0).to_numpy())
    return pa.table(columns, SCHEMA)


def outcomes_of(experiment: str, table: pa.Table) -> list[Outcome]:
    columns = {name: table[name] for name in _FIELDS}
    for field in msgspec.structs.fields(Outcome):
        if not field.required and field.default is not None:  # older segments may lack its column
            columns[field.name] = columns[field.name].fill_null(field.default)
    rows = pa.table(columns).to_pylist()
    for row in rows:
        row["time"] = to_time(row["time"])
        row["context"] = row["context"] and unpack(row["context"])
        row["metrics"] = dict(row["metrics"]) if row["metrics"] else None
    return [Outcome(experiment, **row) for row in rows]
