"""Reads a file's rows as Arrow columns, and refuses the file if any row is bad."""

import csv
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from upperhand.files import dsjson, formats, unpacking
from upperhand.files.headers import EXPORT_COLUMNS, LATER_COLUMNS, Wanted, label
from upperhand.files.parts import find_parts
from upperhand.files.query import AS_WRITTEN, BLANK, TOTALS, TOTALS_LABEL, Allowed, query
from upperhand.files.relation import Relation
from upperhand.files.spelling import spelling_of
from upperhand.runtime.errors import BadInput

BATCH_ROWS = 131_072
BAD_ROWS_SHOWN = 5
REQUIRED = ("arm", "reward")
OPTIONAL = ("user", "propensity", "time", "id")
EVERY_FIELD = (*EXPORT_COLUMNS[1:], *LATER_COLUMNS)
ANYTHING = Allowed()
# The parts of its errors that speak of our query and our scratch copy, and not of the user's file.
_ABOUT_DUCKDB = re.compile(
    r"^[\w ]+ Error: |(Possible |LINE \d+:).*| ['\"][^'\"]*/upperhand-\w+/\w+['\"]", re.DOTALL
)


@dataclass(frozen=True)
class Part:
    """One file on disk: the whole input, or one of a folder's."""

    path: Path
    database: duckdb.DuckDBPyConnection
    relation: Relation
    query: str
    staged: Path
    modified: int

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """The rows in order. Bad rows raise at the end, so read it all before acting on any."""
        bad: dict[int, str] = {}
        bad_count = position = 0
        totals = _TotalsCheck()
        with _naming(self.path):
            for batch in self._select(*columns, "problem"):
                problems = batch["problem"]
                rows = batch.drop_columns("problem")
                if problems.null_count < len(batch):
                    faulty = pc.indices_nonzero(pc.not_equal(problems, BLANK)).to_pylist()
                    for at in faulty[: BAD_ROWS_SHOWN - len(bad)]:
                        bad[position + at] = problems[at].as_py()
                    bad_count += len(faulty)
                    rows = rows.filter(problems.is_null())
                if not position and "time" in rows.column_names:
                    _refuse_day_numbers(rows["time"])
                position += len(batch)
                if len(rows) and not bad_count:
                    if "reward" in rows.column_names:
                        totals.add(rows)
                    yield rows
            if not bad_count and (place := totals.place()) is not None:
                bad, bad_count = {int(self.good_positions()[place]): TOTALS}, 1
            if bad_count:
                raise BadInput(_summary(self.name_rows(bad), bad_count))

    def good_positions(self) -> NDArray[np.intp]:
        """For each row of `batches`, its place among all rows, the empty ones too."""
        kept = [batch["problem"].is_null() for batch in self._select("problem")]
        return np.flatnonzero(pa.chunked_array(kept, pa.bool_()).to_numpy())

    def name_rows(self, bad: Mapping[int, str]) -> list[str]:
        numbered = zip(range(max(bad) + 1), self.relation.numbers(), strict=False)
        return [f"{self.relation.unit} {n}: {bad[at]}" for at, n in numbered if at in bad]

    def _select(self, *columns: str) -> Iterator[pa.RecordBatch]:
        quoted = ", ".join(f'"{column}"' for column in columns)
        result = self.database.sql(f"SELECT {quoted} FROM ({self.query})")
        yield from result.to_arrow_reader(BATCH_ROWS)


@dataclass(frozen=True)
class RowFile:
    """An open file, or folder of parts, which can be read more than once.

    `arm`, `user` and `id` are strings, `reward` and `propensity` float64, and `time` int64
    microseconds since 1970. An empty cell is null, and a field that the file lacks has no column.
    """

    path: Path
    parts: list[Part]
    fields: list[str]
    unread_columns: list[str]
    holds_ratings: bool
    """What the file itself suggests, for a caller that has no experiment to ask."""
    skipped: int = 0
    """Lines of DSJSON that are no decision that was shown."""

    def check_unchanged(self) -> None:
        """For a caller that must not act on a file that was still being written."""
        for part in self.parts:
            with _naming(part.path):
                if part.staged.stat().st_mtime_ns != part.modified:
                    raise BadInput("it changed while it was read: try again")

    def batches(self, as_written: bool = False) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Each batch, after its part's number. `as_written` adds the columns `AS_WRITTEN`."""
        empty = True
        for number, part in enumerate(self.parts):
            for batch in part.batches([*self.fields, *AS_WRITTEN * as_written]):
                empty = False
                yield number, batch
        if empty:
            raise BadInput(f"{self.path}: it has no rows below its header")

    def refuse(self, bad: Mapping[int, str], bad_count: int, advice: str) -> BadInput:
        """The error for rows that the caller finds bad, keyed by their place in `batches`."""
        shown, start = [], 0
        for part in self.parts:
            positions = part.good_positions()
            inside = [at for at in bad if 0 <= at - start < len(positions)]
            if here := {int(positions[at - start]): bad[at] for at in inside}:
                name = f"{part.path.name}, " * (len(self.parts) > 1)
                shown += [name + row for row in part.name_rows(here)]
            start += len(positions)
        return BadInput(f"{self.path}: {_summary(shown, bad_count)}. {advice}")


@contextmanager
def open_rows(
    path: Path,
    mapping: Mapping[str, str] | None = None,
    *,
    required: Sequence[str] = REQUIRED,
    optional: Sequence[str] = OPTIONAL,
    allowed: Allowed = ANYTHING,
    unasked: Sequence[str] = (),
    context: Collection[str] | bool = False,
    lists_arms: bool = False,
) -> Iterator[RowFile]:
    """Opens CSV, TSV, JSON Lines, DSJSON or Parquet, compressed or not, whatever its name.

    A `required` field needs a column. Its cells may be empty only if it is the reward or the user.
    """
    optional = [field for field in optional if field not in required]
    wanted = Wanted(required, optional, mapping or {}, unasked, context, lists_arms)
    filled = [field for field in required if field not in ("reward", "user")]
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="upperhand-")))
        database = stack.enter_context(_connect(scratch))
        with _naming(path):
            found = find_parts(path)
        staged, relations, skipped = {}, {}, 0
        for number, (part, by_folder) in enumerate(found.items()):
            with _naming(part):
                staged[part] = unpacking.stage(part, scratch / f"rows{number}")
                own = wanted
                if dsjson.is_dsjson(staged[part]):
                    rewrite = dsjson.rewrite_arms if lists_arms else dsjson.rewrite_decisions
                    staged[part], more = rewrite(staged[part])
                    extras = {field: field for field in dsjson.EXTRA_FIELDS}
                    own, skipped = (
                        replace(wanted, mapping={**extras, **wanted.mapping}),
                        skipped + more,
                    )
                if unpacking.start_of(staged[part]).strip():
                    relations[part] = formats.relation(database, staged[part], own, by_folder)
        with _naming(path):
            relations = _with_same_fields(relations)
            first = next(iter(relations.values()))
            spelling = spelling_of(database, list(relations.values()))
        parts = []
        for part, relation in relations.items():
            sql, modified = (
                query(relation, filled, allowed, spelling),
                staged[part].stat().st_mtime_ns,
            )
            parts.append(Part(part, database, relation, sql, staged[part], modified))
        yield RowFile(
            path, parts, list(first.cells), first.unread_columns, spelling.ratings, skipped
        )


def _with_same_fields(relations: Mapping[Path, Relation]) -> dict[Path, Relation]:
    """Only a part in a format that omits nulls may lack a field that another part has."""
    if not relations:
        raise BadInput("it is empty")
    owners = {field: path for path, relation in relations.items() for field in relation.cells}
    for path, relation in relations.items():
        if (missing := sorted(owners.keys() - relation.cells)) and not relation.omits_nulls:
            names = " and ".join(sorted([owners[missing[0]].name, path.name]))
            raise BadInput(f"only one of {names} has a column for {label(missing[0])}")
    empty = dict.fromkeys(owners, "NULL::VARCHAR")
    return {path: replace(own, cells=empty | own.cells) for path, own in relations.items()}


class _TotalsCheck:
    """Finds a first or last row that is labelled as a total and holds the other rewards' sum."""

    def __init__(self) -> None:
        self._count, self._sum = 0, 0.0
        self._ends: dict[int, dict[str, Any]] = {}

    def add(self, rows: pa.RecordBatch) -> None:
        self._count += len(rows)
        self._sum += pc.sum(rows["reward"], min_count=0).as_py()
        first, self._ends[-1] = rows.take([0, len(rows) - 1]).to_pylist()
        self._ends.setdefault(0, first)

    def place(self) -> int | None:
        """0 for the first row, and -1 for the last."""
        for place, row in self._ends.items() if self._count >= 3 else ():
            labelled = any(re.match(TOTALS_LABEL, str(cell)) for cell in row.values())
            reward = row["reward"]
            if labelled and reward and math.isclose(2 * reward, self._sum, rel_tol=0.01):
                return place
        return None


def _summary(shown: list[str], bad_count: int) -> str:
    more = [f"and {bad_count - len(shown):,} more"] * (bad_count > len(shown))
    return f"{bad_count:,} bad row{'s' * (bad_count > 1)}: {'; '.join(shown + more)}"


def _refuse_day_numbers(times: pa.Array) -> None:
    """A spreadsheet's dates, saved as numbers, would pass for seconds of the first day of 1970."""
    first, last = pc.min_max(times).as_py().values()
    if first and 30_000e6 < first <= last < 60_000e6:
        raise BadInput(
            f"times such as {first / 1e6:g} look like a spreadsheet's day numbers: "
            "format the column as 2024-01-31"
        )


def _connect(scratch: Path) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": "1GB",
            "temp_directory": str(scratch / "spill"),
            "threads": 1,
        }
    )
    database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return database


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Turns whatever stops the reading into one line that names the file."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path}: it is not UTF-8 text: save it as CSV UTF-8") from None
    except (OSError, duckdb.Error, pa.ArrowException, csv.Error, *unpacking.FAILURES) as error:
        cause = getattr(error, "strerror", None) or _ABOUT_DUCKDB.sub("", str(error))
        raise BadInput(f"{path}: {' '.join(cause.split())[:300]}") from None
