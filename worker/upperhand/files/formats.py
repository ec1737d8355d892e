"""Tells a file's format by its content, and reads Parquet and JSON."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path

import duckdb

from upperhand.files import separated
from upperhand.files.contexts import is_context
from upperhand.files.headers import Wanted, is_export
from upperhand.files.nested import inner_columns, pointer
from upperhand.files.relation import NAMES, Relation, literal
from upperhand.files.unpacking import start_of
from upperhand.runtime.errors import BadInput

_OTHER_FORMATS = {
    b"Obj\x01": "an Avro file: export it as Parquet",
    b"ORC\x00": "an ORC file: export it as Parquet",
    b"\xd0\xcf\x11\xe0": "a workbook: save the sheet as CSV",
}


def relation(
    database: duckdb.DuckDBPyConnection, file: Path, wanted: Wanted, by_folder: Mapping[str, str]
) -> Relation:
    """`by_folder` has the columns that the names of a part's folders add to its own."""
    named = wanted.among(list(by_folder))
    found = _by_content(database, file, wanted.besides(named))
    added = {field: literal(by_folder[column]) for field, column in named.items()}
    return replace(found, cells=added | found.cells)


def _by_content(database: duckdb.DuckDBPyConnection, file: Path, wanted: Wanted) -> Relation:
    start = start_of(file).removeprefix(b"\xef\xbb\xbf").lstrip()
    if not start:
        raise BadInput("it is empty")
    if start.startswith(b"PAR1"):
        return _parquet(database, file, wanted)
    if other := _OTHER_FORMATS.get(start[:4]):
        raise BadInput(f"it is {other}")
    # After a comment or a code fence, the objects still show that it is JSON with a bad line.
    if re.match(rb"((//|```).*\s+)?\{", start):
        return _json(database, file, wanted, lines=True)
    if start.startswith(b"[") and start[1:].lstrip().startswith(b"{"):
        return _json(database, file, wanted, lines=False)
    return separated.relation(database, file, wanted)


def _parquet(database: duckdb.DuckDBPyConnection, file: Path, wanted: Wanted) -> Relation:
    source = f"read_parquet({literal(str(file))}, hive_partitioning = false)"
    described = database.execute(f"DESCRIBE FROM {source}").fetchall()
    header = [name for name, *_ in described]
    source += f" AS file({', '.join(f'c{at}' for at in range(len(header)))})"
    outer = {name: f"(to_json(c{at}) ->> '$')" for at, name in enumerate(header)}
    inner = inner_columns(database, source, outer, wanted.mapping)
    header += inner
    positions, cells, decimals = wanted.positions(header), {}, []
    for field, at in positions.items():
        if header[at] in inner:
            cells[field] = inner[header[at]]
            decimals += [field] * (field in ("arm", "user"))
            continue
        sql_type = described[at][1]
        cells[field] = f"c{at}::VARCHAR"
        if sql_type.startswith("DECIMAL") and sql_type.endswith(")"):
            decimals += [field] * (field in ("arm", "user"))
        elif field in NAMES and sql_type.endswith(("]", ")")):
            raise BadInput(f"the column {header[at]!r} holds lists or records, not one {field}")
        if field in NAMES and sql_type in ("FLOAT", "DOUBLE"):
            # pandas stores whole numbers as floats once a value is missing.
            cells[field] = rf"nullif(regexp_replace(c{at}::VARCHAR, '\.0$', ''), 'nan')"
        elif is_context(field):
            cells[field] = outer[header[at]]
        elif field in ("arms", "exclude"):
            cells[field] = f"to_json(c{at})::VARCHAR"
        elif field == "time" and sql_type.startswith("TIMESTAMP"):
            cells[field] = f"make_timestamp(epoch_us(c{at}))::VARCHAR"
    return Relation(
        source,
        cells,
        header,
        positions,
        "row",
        lambda: count(1),
        exported=is_export(header),
        maybe_numbers=tuple(decimals),
    )


def _json(database: duckdb.DuckDBPyConnection, file: Path, wanted: Wanted, lines: bool) -> Relation:
    # A line that is not JSON then comes as NULL, and is reported with the other bad rows.
    layout = "'newline_delimited', ignore_errors = true" if lines else "'array'"
    objects = f"read_json_objects({literal(str(file))}, format = {layout})"
    keys = f"SELECT DISTINCT unnest(json_keys(json)) AS key FROM {objects} ORDER BY key"
    header = [key for (key,) in database.execute(keys).fetchall()]
    if not header:
        raise BadInput("no line is a JSON object: write one object a line, or one array of them")
    pointers = [pointer([key]) for key in header]
    for column in wanted.mapping.values():
        if column not in header and column.split(".")[0] in header:
            place = pointer(column.split("."))
            having = f"SELECT 1 FROM {objects} WHERE json_exists(json, {place}) LIMIT 1"
            if database.sql(having).fetchall():
                header.append(column)
                pointers.append(place)
    outer = {key: f"(json ->> {place})" for key, place in zip(header, pointers, strict=True)}
    inner = inner_columns(database, objects, outer, wanted.mapping)
    header += inner
    positions = wanted.positions(header)
    found = {field: pointers[at] for field, at in positions.items() if at < len(pointers)}
    cells = {field: inner[header[at]] for field, at in positions.items() if field not in found}
    faults = ["WHEN json IS NULL THEN 'it is not JSON'"]
    for nth, (field, place) in enumerate(found.items(), 1):
        cells[field] = cell = f"cells[{nth}]"
        if field in NAMES:
            # Looking at the text first saves parsing most rows again.
            json_type = f"json_type(json, {place})"
            nested = f"CASE WHEN prefix({cell}, '[') OR prefix({cell}, '{{') THEN {json_type} END"
            faults.append(f"WHEN {nested} <> 'VARCHAR' THEN '{field} is a list or an object'")
            # pandas writes whole numbers as floats once a value is missing.
            whole = f"CASE WHEN suffix({cell}, '.0') THEN {json_type} END = 'DOUBLE'"
            cells[field] = f"CASE WHEN {whole} THEN {cell}[:-3] ELSE {cell} END"

    def numbers() -> Iterator[int]:
        with file.open("rb") as stream:
            yield from (number for number, line in enumerate(stream, 1) if line.strip())

    extracted = f"json_extract_string(json, [{', '.join(found.values())}]::VARCHAR[])"
    return Relation(
        f"(SELECT json, {extracted} AS cells FROM {objects})",
        cells,
        header,
        positions,
        "line" if lines else "row",
        numbers if lines else lambda: count(1),
        malformed=f"CASE {' '.join(faults)} END",
        omits_nulls=True,
    )
