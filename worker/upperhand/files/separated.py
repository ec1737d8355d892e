"""CSV and its kin, as people save them."""

import csv
import mmap
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from upperhand.files.headers import Wanted, is_export
from upperhand.files.relation import Relation, literal
from upperhand.runtime.errors import BadInput

SEPARATORS = ",;\t|"
SPACES = " \t\xa0"
MAX_ROWS_ABOVE_HEADER = 30
MAX_LINE_BYTES = 2_000_000


def relation(file: Path, wanted: Wanted) -> Relation:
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
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as text:
        _check_quotes(text, separator)
        spaces = "".join(c for c in SPACES if c != separator and text.find(c.encode()) >= 0)
    cells = {
        field: _unguarded(f"c{at}") if is_export(header) else _trimmed(f"c{at}", spaces)
        for field, at in positions.items()
    }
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

    def numbers() -> Iterator[int]:
        below = islice(_records(file, separator), skipped + 1, None)
        return (number for number, row in below if row)

    return Relation(
        source,
        cells,
        "line",
        numbers,
        malformed=f"""CASE
            WHEN c{width - 1} IS NULL THEN 'it has fewer than the header''s {width} cells'
            WHEN c{width} IS NOT NULL AND trim(concat(c{width}, c{width + 1})) <> ''
            THEN 'it has more than the header''s {width} cells' END""",
        blank=f"trim(concat({', '.join(f'c{at}' for at in positions.values())}, c0)) = ''",
        exported=is_export(header),
    )


def _unguarded(cell: str) -> str:
    """An export has a ' before text that a spreadsheet would run."""
    return f"CASE WHEN prefix({cell}, '''') THEN {cell}[2:] ELSE {cell} END"


def _trimmed(cell: str, spaces: str) -> str:
    if not spaces:
        return cell
    # Testing first is several times faster than trimming every cell.
    padded = " OR ".join(f"prefix({cell}, '{c}') OR suffix({cell}, '{c}')" for c in spaces)
    # After more than one space, DuckDB leaves a cell's quotes on.
    trimmed = rf"""regexp_replace(trim({cell}, '{spaces}'), '^"([^"]*)"$', '\1')"""
    return f"CASE WHEN {padded} THEN {trimmed} ELSE {cell} END"


def _check_quotes(text: mmap.mmap, separator: str) -> None:
    """Around a stray quote DuckDB drops characters or whole rows, even in its strict mode."""
    edge = rf"{separator}\r\n"
    inside_a_cell = rf'(?<=[^{edge}])(?<![{edge}] )(?<!\A\xef\xbb\xbf)"'
    quoted_cell = rf'"[^"]*+(?:""[^"]*+)*"(?= *(?:[{edge}]|\Z))'
    sound = re.compile(rf'(?:[^"]*+(?:{inside_a_cell}|{quoted_cell})){{1,1000}}'.encode())
    stray = text.find(b'"')
    while stray >= 0 and (match := sound.match(text, stray)):
        stray = text.find(b'"', match.end())
    if stray >= 0:
        line = 1 + sum(1 for _ in re.compile(rb"\r\n?|\n").finditer(text, 0, stray))
        raise BadInput(
            f'line {line}: a quoted cell does not end at its closing quote; write "" for a '
            "quote inside it"
        )


def _records(file: Path, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line and its cells."""
    with file.open(encoding="utf-8-sig", newline="") as stream:
        reader = csv.reader(stream, delimiter=separator, skipinitialspace=True)
        line = 1
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
