"""Columns that `--map` finds inside other columns: in a record, a list, or JSON in a string."""

from collections.abc import Mapping

from duckdb import DuckDBPyConnection

from upperhand.files.relation import NAMES, literal
from upperhand.runtime.errors import BadInput


def inner_columns(
    database: DuckDBPyConnection,
    source: str,
    outer: Mapping[str, str],
    mapping: Mapping[str, str],
) -> dict[str, str]:
    """SQL for the text at each mapped path that some row has. `outer` has each column's JSON."""
    found = {}
    for field, path in mapping.items():
        column, *steps = path.split(".")
        if path in outer or column not in outer:
            continue
        text = outer[column]
        for step in steps:
            place = f"try_cast({text} AS JSON), {pointer([step])}"
            text = f"json_extract_string({place})"
        first = f"SELECT json_type({place}) FROM {source} WHERE json_exists({place}) LIMIT 1"
        for (json_type,) in database.sql(first).fetchall():
            if field in NAMES and json_type in ("OBJECT", "ARRAY"):
                raise BadInput(f"{path!r} holds lists or records, not one {field}")
            found[path] = text
    return found


def pointer(keys: list[str]) -> str:
    """A JSON Pointer, as SQL."""
    return literal("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys))
