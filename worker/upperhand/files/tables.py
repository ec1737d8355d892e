"""Lets the reader take a table that is in memory, so that it goes by a file's rules."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

import duckdb
import pyarrow as pa

from upperhand.runtime.errors import BadInput

NAME = "the table"


class ArrowStream(Protocol):
    """A table of pandas, Polars, Arrow, DuckDB or any other library that exports Arrow's format."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Table = ArrowStream | Mapping[str, Any]


@contextmanager
def as_file(table: Table) -> Iterator[Path]:
    """A private copy as Parquet. Errors in reading it speak of the table, and not of the copy."""
    with TemporaryDirectory(prefix="upperhand-table-") as folder:
        path = Path(folder) / "rows.parquet"
        try:
            with duckdb.connect() as database:
                database.from_arrow(pa.table(table)).write_parquet(str(path))
        except (TypeError, ValueError, OverflowError, pa.ArrowException, duckdb.Error) as error:
            raise BadInput(
                f"cannot read this {type(table).__name__} as a table: "
                + "; ".join(map(str, error.args))
            ) from None
        try:
            yield path
        except BadInput as error:
            raise BadInput(str(error).replace(str(path), NAME)) from None
