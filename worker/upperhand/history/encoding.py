"""Imported rows as the messages of the outcomes topic."""

from functools import cache
from itertools import repeat
from typing import Any

import msgspec
import pyarrow as pa

from upperhand.context.packing import unpack
from upperhand.files.headers import metric_of
from upperhand.files.writer import rfc_3339
from upperhand.messages import Outcome

_ROWS_AT_ONCE = 2048  # few enough to stay in the processor's cache
_encode = msgspec.json.Encoder().encode


def encode_outcomes(experiment: str, rows: pa.Table) -> list[bytes]:
    # Times go in as text, which is several times faster than making `datetime` objects.
    rows = rows.drop_columns("time").append_column("time", rfc_3339(rows["time"]))
    messages: list[bytes] = []
    for batch in rows.to_batches(_ROWS_AT_ONCE):
        cells = _cells(batch) | {"experiment": repeat(experiment), "imported": repeat(True)}
        outcome = _outcome_with(frozenset(cells))
        columns: list[Any] = [cells[name] for name in outcome.__struct_fields__]
        messages += map(_encode, map(outcome, *columns))
    return messages


def _cells(rows: pa.RecordBatch) -> dict[str, Any]:
    cells: dict[str, Any] = rows.to_pydict()
    if metrics := {name: cells[field] for field in cells if (name := metric_of(field))}:
        cells["metrics"] = [
            {name: value for name, value in zip(metrics, row, strict=True) if value} or None
            for row in zip(*metrics.values(), strict=True)
        ]
    if "context" in cells:
        cells["context"] = [packed and unpack(packed) for packed in cells["context"]]
    return cells


@cache
def _outcome_with(names: frozenset[str]) -> Any:
    """`Outcome` with only these of its fields. A file has few, and each one costs time to fill."""
    fields = [f for f in msgspec.structs.fields(Outcome) if f.name in names]
    return msgspec.defstruct(
        "Outcome", [(f.name, Any, f.default) for f in fields], omit_defaults=True, gc=False
    )
