"""Each file format as a DuckDB relation whose wanted cells are text."""

import bz2
import csv
import gzip
import lzma
import shutil
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from upperhand.errors import BadInput
from upperhand.files.columns import Wanted, is_export

SEPARATORS = ",;\t|"
MAX_ROWS_ABOVE_HEADER = 30
MAX_LINE_BYTES = 2_000_000
MAX_UNPACKED_BYTES = 64 * 2**30


@dataclass(frozen=True)
class Relation:
    source: str
    """SQL to select from."""
    cells: dict[str, str]
    """SQL for each field's text."""
    unit: str
    numbers: Callable[[], Iterator[int]]
    """The number by which a person finds each row. It may be slow, since only errors need it."""
    malformed: str = "NULL"
    """SQL for what is wrong with a row as a whole."""
    blank: str = "false"
    exported: bool = False
    typed_by_hand: bool = False


def stage(path: Path, scratch: Path) -> Path:
    """The file's plain content, under a name that DuckDB cannot take for a pattern or a URL."""
    staged = scratch / "rows"
    if path.is_file():
        staged.symlink_to(path.resolve())
    else:  # A pipe can be read only once.
        with path.open("rb") as pipe, staged.open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
    start = _start_of(staged)
    for magic, unpack in _PACKINGS.items():
        if start.startswith(magic):
            unpacked = scratch / "unpacked"
            with unpack(str(staged)) as packed, unpacked.open("wb") as copy:
                while block := packed.read(2**20):
                    copy.write(block)
                    if copy.tell() > MAX_UNPACKED_BYTES:
                        raise BadInput("it unpacks to over 64 GB: split it")
            return unpacked
    return staged


def relation(database: duckdb.DuckDBPyConnection, file: Path, wanted: Wanted) -> Relation:
    start = _start_of(file).removeprefix(b"\xef\xbb\xbf").lstrip()
    if not start:
        raise BadInput("it is empty")
    if start.startswith(b"PAR1"):
        return _parquet(database, file, wanted)
    if start.startswith(b"{"):
        return _json(database, file, wanted, lines=True)
    if start.startswith(b"[") and start[1:].lstrip().startswith(b"{"):
        return _json(database, file, wanted, lines=False)
    return _separated(file, wanted)


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _start_of(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(4096)


def _zip_member(name: str) -> Any:
    archive = zipfile.ZipFile(name)
    members = [m for m in archive.namelist() if not m.endswith("/") and "__MACOSX/" not in m]
    if "[Content_Types].xml" in members or "mimetype" in members:
        raise BadInput("it is a workbook: save the sheet as CSV")
    if len(members) != 1:
        raise BadInput(f"the archive holds {len(members)} files: unpack the one to read")
    return archive.open(members[0])


_PACKINGS: dict[bytes, Callable[[str], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"PK\x03\x04": _zip_member,
    b"\x28\xb5\x2f\xfd": lambda name: pa.input_stream(name, compression="zstd"),
    b"\x04\x22\x4d\x18": lambda name: pa.input_stream(name, compression="lz4"),
}


def _parquet(database: duckdb.DuckDBPyConnection, file: Path, wanted: Wanted) -> Relation:
    source = f"read_parquet({literal(str(file))}, hive_partitioning = false)"
    described = database.execute(f"DESCRIBE FROM {source}").fetchall()
    header = [name for name, *_ in described]
    cells = {}
    for field, at in wanted.positions(header).items():
        kind = described[at][1]
        cells[field] = f"c{at}::VARCHAR"
        if field in ("arm", "user", "id") and kind in ("FLOAT", "DOUBLE"):
            # pandas stores whole numbers as floats once a value is missing.
            cells[field] = rf"nullif(regexp_replace(c{at}::VARCHAR, '\.0$', ''), 'nan')"
        elif field in ("arms", "exclude"):
            cells[field] = f"to_json(c{at})::VARCHAR"
        elif field == "time" and kind.startswith("TIMESTAMP"):
            cells[field] = f"make_timestamp(epoch_us(c{at}))::VARCHAR"
    source += f" AS file({', '.join(f'c{at}' for at in range(len(header)))})"
    return Relation(source, cells, "row", lambda: count(1), exported=is_export(header))


def _json(database: duckdb.DuckDBPyConnection, file: Path, wanted: Wanted, lines: bool) -> Relation:
    # A line that is not JSON then comes as NULL, and is reported with the other bad rows.
    layout = "'newline_delimited', ignore_errors = true" if lines else "'array'"
    objects = f"read_json_objects({literal(str(file))}, format = {layout})"
    keys = f"SELECT DISTINCT unnest(json_keys(json)) AS key FROM {objects} ORDER BY key"
    header = [key for (key,) in database.execute(keys).fetchall()]
    if not header:
        raise BadInput("no line is a JSON object: write one object a line, or one array of them")
    paths = [[key] for key in header]
    for column in wanted.mapping.values():
        if column not in header and column.split(".")[0] in header:
            header.append(column)
            paths.append(column.split("."))
    positions = wanted.positions(header)
    pointers = ", ".join(
        literal("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in paths[at]))
        for at in positions.values()
    )

    def numbers() -> Iterator[int]:
        with file.open("rb") as stream:
            yield from (number for number, line in enumerate(stream, 1) if line.strip())

    return Relation(
        f"(SELECT json, json_extract_string(json, [{pointers}]) AS cells FROM {objects})",
        {field: f"cells[{nth}]" for nth, field in enumerate(positions, 1)},
        "line" if lines else "row",
        numbers if lines else lambda: count(1),
        malformed="CASE WHEN json IS NULL THEN 'it is not JSON' END",
    )


def _separated(file: Path, wanted: Wanted) -> Relation:
    csv.field_size_limit(MAX_LINE_BYTES)
    candidates = [
        (separator, skipped, header)
        for separator in SEPARATORS
        for skipped, (_, header) in enumerate(
            islice(_records(file, separator), MAX_ROWS_ABOVE_HEADER)
        )
    ]
    separator, skipped, header = max(
        candidates, key=lambda c: (wanted.found_in(c[2]), sum(map(bool, c[2])))
    )
    while header and not header[-1].strip():
        header.pop()
    positions = wanted.positions(header)
    width = len(header)
    # Two spare columns catch the cells of a row that is too long. With a `nullstr` that no cell
    # holds, NULL marks a row that is too short.
    columns = ", ".join(f"c{at}: 'VARCHAR'" for at in range(width + 2))
    source = f"""read_csv(
        {literal(str(file))}, auto_detect = false, header = false,
        skip = {skipped + 1}, columns = {{{columns}}},
        delim = {literal(separator)}, quote = '"', escape = '"', nullstr = chr(1),
        null_padding = true, strict_mode = false, parallel = false,
        max_line_size = {MAX_LINE_BYTES}, buffer_size = {4 * MAX_LINE_BYTES})"""

    # A quote left open in the last cell would take in the rows below it without a word.
    cell = rf"[^\n{separator}]*"
    swallowed = rf"[^\n]*(\n({cell}[{separator}]){{{min(width - 1, 1000)}}}{cell})+\s*"

    def numbers() -> Iterator[int]:
        below = islice(_records(file, separator), skipped + 1, None)
        return (number for number, cells in below if cells)

    return Relation(
        source,
        {field: f"c{at}" for field, at in positions.items()},
        "line",
        numbers,
        malformed=f"""CASE
            WHEN c{width - 1} IS NULL THEN 'it has fewer than the header''s {width} cells'
            WHEN contains(c{width - 1}, chr(10)) AND regexp_full_match(c{width - 1}, '{swallowed}')
            THEN 'a quote is not closed'
            WHEN c{width} IS NOT NULL AND trim(concat(c{width}, c{width + 1})) <> ''
            THEN 'it has more than the header''s {width} cells' END""",
        blank=f"trim(concat({', '.join(f'c{at}' for at in positions.values())}, c0)) = ''",
        exported=is_export(header),
        typed_by_hand=True,
    )


def _records(file: Path, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line and its cells."""
    with file.open(encoding="utf-8-sig", newline="") as stream:
        reader = csv.reader(stream, delimiter=separator, skipinitialspace=True)
        line = 1
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
