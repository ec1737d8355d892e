"""Lets the reader take a table that is in memory, so that it goes by a file's rules."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import duckdb
import pyarrow as pa

from upperhand.files.headers import Wanted
from upperhand.files.reader import OPTIONAL, REQUIRED
from upperhand.runtime.errors import BadInput

NAME = "the table"
_UNCONVERTIBLE = (TypeError, ValueError, OverflowError, pa.ArrowException)


class ArrowStream(Protocol):
    """A table of pandas, Polars, Arrow, DuckDB or any other library that exports Arrow's format."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Table = ArrowStream | Mapping[str, Any]


@contextmanager
def as_file(table: Table, mapping: Mapping[str, str]) -> Iterator[Path]:
    """A private copy as Parquet. Errors in reading it speak of the table, and not of the copy."""
    with TemporaryDirectory(prefix="upperhand-table-") as folder:
        path = Path(folder) / "rows.parquet"
        try:
            with duckdb.connect() as database:
                database.from_arrow(_as_arrow(table, mapping)).write_parquet(str(path))
        except (*_UNCONVERTIBLE, duckdb.Error) as error:
            raise BadInput(f"cannot read {NAME}: {error}") from None
        try:
            yield path
        except BadInput as error:
            raise BadInput(str(error).replace(str(path), NAME)) from None


def _as_arrow(table: Any, mapping: Mapping[str, str]) -> pa.Table:
    if hasattr(table, "iloc"):  # pandas, whose index may hold the user or the time
        table = table.reset_index(drop=set(table.index.names) <= {None, *table.columns})
    elif hasattr(table, "__arrow_c_stream__"):
        return pa.table(table)
    elif not isinstance(table, Mapping):
        raise BadInput(
            "give a path, a table of pandas, Polars or Arrow, or a dictionary of columns, "
            f"not a {type(table).__name__}"
        )
    # Such columns can hold any objects, which matters only in those that are read.
    columns = [(str(name), values) for name, values in table.items()]
    names, arrays = [name for name, _ in columns], []
    for name, values in columns:
        try:
            arrays.append(pa.array(values, from_pandas=True))
        except _UNCONVERTIBLE as error:
            if name in Wanted(REQUIRED, OPTIONAL, mapping).among(names).values():
                raise BadInput(f"{NAME}: the column {name!r} mixes types: {error}") from None
            arrays.append(pa.nulls(len(values), pa.string()))
    return pa.table(arrays, names)
