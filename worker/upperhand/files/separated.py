"""CSV and other separated text, as people save them."""

import csv
import mmap
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import median

from duckdb import DuckDBPyConnection

from upperhand.files.headers import Wanted, is_export
from upperhand.files.nested import inner_columns
from upperhand.files.parsing import FALSEHOODS, TRUTHS
from upperhand.files.query import MISSING
from upperhand.files.relation import Relation, literal
from upperhand.runtime.errors import BadInput

SEPARATORS = (",", ";", "\t", "|", "::")
SPACES = " \t\xa0"
MAX_ROWS_ABOVE_HEADER = 30
MAX_LINE_BYTES = 2_000_000


def relation(database: DuckDBPyConnection, file: Path, wanted: Wanted) -> Relation:
    csv.field_size_limit(MAX_LINE_BYTES)
    separator, skipped, header = _layout(file, wanted)
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as text:
        _check_quotes(text, separator)
        spaces = "".join(c for c in SPACES if c != separator and text.find(c.encode()) >= 0)
    width = len(header)
    # Two spare columns catch the cells of a row that is too long. With a `nullstr` that no cell
    # holds, NULL marks a row that is too short.
    columns = ", ".join(f"c{at}: 'VARCHAR'" for at in range(width + 2))
    source = f"""read_csv(
        {literal(str(file))}, auto_detect = false, header = false,
        skip = {skipped}, columns = {{{columns}}},
        delim = {literal(separator)}, quote = '"', escape = '"', nullstr = chr(1),
        null_padding = true, strict_mode = false, parallel = false,
        max_line_size = {MAX_LINE_BYTES}, buffer_size = {4 * MAX_LINE_BYTES})"""
    texts = [
        _unguarded(f"c{at}") if is_export(header) else _trimmed(f"c{at}", spaces)
        for at in range(width)
    ]
    inner = inner_columns(database, source, dict(zip(header, texts, strict=True)), wanted.mapping)
    header, texts = [*header, *inner], [*texts, *inner.values()]
    positions = wanted.positions(header)
    cells = {field: texts[at] for field, at in positions.items()}
    read = ", ".join(f"c{at}" for at in {0, *positions.values()} if at < width)

    def numbers() -> Iterator[int]:
        below = islice(_records(file, separator), skipped, None)
        return (number for number, row in below if row)

    return Relation(
        source,
        cells,
        header,
        positions,
        "line",
        numbers,
        malformed=f"""CASE
            WHEN c{width - 1} IS NULL THEN 'it has fewer than the header''s {width} cells'
            WHEN c{width} IS NOT NULL AND trim(concat(c{width}, c{width + 1})) <> ''
            THEN 'it has more than the header''s {width} cells' END""",
        blank=f"trim(concat({read})) = ''",
        exported=is_export(header),
        maybe_numbers=() if is_export(header) else tuple({"arm", "user"} & set(cells)),
    )


def _layout(file: Path, wanted: Wanted) -> tuple[str, int, list[str]]:
    """The separator, how many records come before the first row, and the columns' names."""
    starts = {
        separator: [cells for _, cells in islice(_records(file, separator), MAX_ROWS_ABOVE_HEADER)]
        for separator in SEPARATORS
    }
    # With no header to go by, the separator is the one that most rows have most of.
    separator = max(SEPARATORS, key=lambda s: median([len(r) for r in starts[s] if r] or [0]))
    place, first = next(((at, row) for at, row in enumerate(starts[separator]) if row[1:]), (0, []))
    if wanted.by_number(first):
        reward = first[int(wanted.mapping["reward"]) - 1].strip()
        is_word = reward.lower() in ("", *TRUTHS, *FALSEHOODS) or reward in MISSING
        is_header = not is_word and not re.search(r"\d", reward)
        return separator, place + is_header, [str(at + 1) for at in range(len(first))]

    separator, place, header = max(
        ((s, at, row) for s, rows in starts.items() for at, row in enumerate(rows)),
        key=lambda c: (wanted.found_in(c[2]), sum(map(bool, c[2]))),
    )
    while header and not header[-1].strip():
        header.pop()
    return separator, place + 1, header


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
    edge = rf"{separator[0]}\r\n"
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
        # Python's reader takes only one character as a separator.
        mark = separator if len(separator) == 1 else "\x1f"
        lines = (text.replace(separator, mark) for text in stream)
        reader = csv.reader(lines, delimiter=mark, skipinitialspace=True)
        line = 1
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
