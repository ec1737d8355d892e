"""Writes the log as a file that the reader takes back unchanged."""

import json
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from upperhand.files.contexts import ContextColumns
from upperhand.files.headers import EXPORT_COLUMNS, LATER_COLUMNS, METRIC_PREFIX
from upperhand.runtime.errors import BadInput

ENDINGS = (".parquet", ".csv", ".csv.gz", ".csv.zst")
# What makes a spreadsheet run a cell, what it skips before looking, and the guard itself.
FORMULA_START = r"^([=+\-@'\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}\x00-\x20])"

Parts = Callable[[Sequence[str] | None], Iterable[pa.Table]]
"""Reads a log in one or more parts, with at least these columns, or else with all."""


def check_name(path: Path) -> None:
    if not path.name.lower().endswith(ENDINGS):
        raise BadInput(f"{path}: the name must end in {', '.join(ENDINGS)}")


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """A file to write, which takes the place of `path` only once it is whole.

    A link stays a link, and a private file stays private. `mode` is for a new file.
    """
    target = Path(os.path.realpath(path))
    draft = target.parent / f".upperhand-{secrets.token_hex(4)}{path.suffix.lower()}"
    try:
        if path.exists() and not path.is_file():
            raise BadInput(f"cannot write {path}: it is a folder, a pipe or a device")
        draft.touch(mode)
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        draft.replace(target)
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def write_export(path: Path, experiment: str, log: Parts, metrics: Iterable[str] = ()) -> None:
    """Writes Parquet or CSV, as the name's last suffix says. `metrics` get a column even if 0."""
    used = _UsedColumns.of(log, metrics)
    parts = (_exported(experiment, used.taken_from(part)) for part in log(None))
    is_parquet = path.suffix.lower() == ".parquet"
    parts = parts if is_parquet else (_as_cells(part) for part in parts)
    first = next(parts)
    with pa.output_stream(str(path)) as stream:
        if is_parquet:
            writer = pyarrow.parquet.ParquetWriter(stream, first.schema, compression="zstd")
        else:
            writer = pyarrow.csv.CSVWriter(stream, first.schema)
        with writer:
            for part in filter(len, chain([first], parts)):
                writer.write_table(part)


def rfc_3339(milliseconds: pa.ChunkedArray) -> pa.ChunkedArray:
    """Many times faster than `strftime`."""
    spaced = milliseconds.cast(pa.timestamp("ms")).cast(pa.string())
    return pc.binary_join_element_wise(pc.replace_substring(spaced, " ", "T"), "Z", "")


class _UsedColumns(NamedTuple):
    """The columns that an export has only if some row of its log uses them."""

    later: list[str]
    metrics: list[str]
    context: ContextColumns

    @classmethod
    def of(cls, log: Parts, metrics: Iterable[str]) -> Self:
        later: set[str] = set()
        logged: set[str] = set()
        context = ContextColumns()
        for part in log([*LATER_COLUMNS, "metrics", "context"]):
            context.add(part["context"])
            for name in LATER_COLUMNS:
                is_flag = pa.types.is_boolean(part[name].type)
                if pc.any(part[name] if is_flag else part[name].is_valid()).as_py():
                    later.add(name)
            logged.update(*(chunk.keys.unique().to_pylist() for chunk in part["metrics"].chunks))
        names = dict.fromkeys([*metrics, *sorted(logged)])
        return cls([name for name in LATER_COLUMNS if name in later], list(names), context)

    def taken_from(self, part: pa.Table) -> pa.Table:
        columns = {name: part[name] for name in EXPORT_COLUMNS[1:]}
        for name in self.later:
            is_flag = pa.types.is_boolean(part[name].type)
            columns[name] = part[name].fill_null(False) if is_flag else part[name]
        for name in self.metrics:
            values = pc.map_lookup(part["metrics"], name, "first")
            columns[METRIC_PREFIX + name] = values.fill_null(0.0)
        return pa.table(columns | self.context.split(part["context"]))


def _exported(experiment: str, log: pa.Table) -> pa.Table:
    columns = {"experiment": pa.repeat(experiment, len(log))}
    for name, column in zip(log.column_names, log.columns, strict=True):
        columns[name] = column.cast(pa.string()) if pa.types.is_dictionary(column.type) else column
    columns["time"] = log["time"].cast(pa.timestamp("ms", "UTC"))
    return pa.table(columns)


def _as_cells(part: pa.Table) -> pa.Table:
    return pa.table([_as_cell(column) for column in part.columns], names=part.column_names)


def _as_cell(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_timestamp(column.type):
        return rfc_3339(column)
    if column.null_count == len(column) and not pa.types.is_primitive(column.type):
        return pa.nulls(len(column), pa.string())
    if pa.types.is_list(column.type):
        lists = column.to_pylist()
        return pa.array([None if arms is None else json.dumps(arms) for arms in lists], pa.string())
    if pa.types.is_string(column.type):
        return pc.replace_substring_regex(column, FORMULA_START, r"'\1")
    return column
