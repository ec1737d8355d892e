"""Reads a file's rows as Arrow columns, and refuses the file if any row is bad."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from upperhand.files import formats, unpacking, values
from upperhand.files.headers import EXPORT_COLUMNS, Wanted
from upperhand.files.relation import Relation
from upperhand.files.values import Rewards
from upperhand.runtime.errors import BadInput

BATCH_ROWS = 131_072
BAD_ROWS_SHOWN = 5
REQUIRED = ("arm", "reward")
OPTIONAL = ("user", "propensity", "time", "id")
EVERY_FIELD = EXPORT_COLUMNS[1:]
ANY_REWARD = Rewards()
# The parts of its errors that speak of our query and our scratch copy, and not of the user's file.
_ABOUT_DUCKDB = re.compile(
    r"^[\w ]+ Error: |(Possible |LINE \d+:).*| ['\"][^'\"]*/upperhand-\w+/\w+['\"]", re.DOTALL
)


@dataclass(frozen=True)
class RowFile:
    """An open file, which can be read more than once.

    `arm`, `user` and `id` are strings, `reward` and `propensity` float64, and `time` int64
    microseconds since 1970. An empty cell is null, and a field that the file lacks has no column.
    """

    path: Path
    database: duckdb.DuckDBPyConnection
    relation: Relation
    query: str
    staged: Path
    modified: int

    def check_unchanged(self) -> None:
        """For a caller that counts on a second reading to match the first."""
        with _naming(self.path):
            if self.staged.stat().st_mtime_ns != self.modified:
                raise BadInput("it changed while it was read: try again")

    def batches(self) -> Iterator[pa.RecordBatch]:
        """The rows in order. Bad rows raise at the end, so read it all before acting on any."""
        bad: dict[int, str] = {}
        bad_count = position = good_count = 0
        with _naming(self.path):
            result = self.database.sql(self.query)
            for batch in result.to_arrow_reader(BATCH_ROWS):
                problems = batch["problem"]
                rows = batch.drop_columns("problem")
                if problems.null_count < len(batch):
                    faulty = pc.indices_nonzero(pc.not_equal(problems, values.BLANK)).to_pylist()
                    for at in faulty[: BAD_ROWS_SHOWN - len(bad)]:
                        bad[position + at] = problems[at].as_py()
                    bad_count += len(faulty)
                    rows = rows.filter(problems.is_null())
                if not position and "time" in rows.column_names:
                    _refuse_day_numbers(rows["time"])
                position += len(batch)
                good_count += len(rows)
                if len(rows) and not bad_count:
                    yield rows
            if bad_count:
                raise BadInput(self._describe(bad, bad_count))
            if not good_count:
                raise BadInput("it has no rows below its header")

    def refuse(self, bad: Mapping[int, str], bad_count: int, advice: str) -> BadInput:
        """The error for rows that the caller finds bad, keyed by their place in `batches`."""
        result = self.database.sql(self.query)
        kept = [b["problem"].is_null() for b in result.to_arrow_reader(BATCH_ROWS)]
        positions = np.flatnonzero(pa.chunked_array(kept).to_numpy())
        shown = {int(positions[at]): bad[at] for at in sorted(bad)[:BAD_ROWS_SHOWN]}
        return BadInput(f"{self.path}: {self._describe(shown, bad_count)}. {advice}")

    def _describe(self, bad: Mapping[int, str], bad_count: int) -> str:
        numbered = zip(range(max(bad) + 1), self.relation.numbers(), strict=False)
        shown = [f"{self.relation.unit} {n}: {bad[at]}" for at, n in numbered if at in bad]
        if bad_count > len(shown):
            shown.append(f"and {bad_count - len(shown):,} more")
        return f"{bad_count:,} bad row{'s' * (bad_count > 1)}: {'; '.join(shown)}"


@contextmanager
def open_rows(
    path: Path,
    mapping: Mapping[str, str] | None = None,
    *,
    required: Sequence[str] = REQUIRED,
    optional: Sequence[str] = OPTIONAL,
    rewards: Rewards = ANY_REWARD,
) -> Iterator[RowFile]:
    """Opens CSV, TSV, JSON Lines or Parquet, compressed or not, whatever the file is named."""
    wanted = Wanted(required, [field for field in optional if field not in required], mapping or {})
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="upperhand-")))
        database = stack.enter_context(_connect(scratch))
        with _naming(path):
            staged = unpacking.stage(path, scratch)
            relation = formats.relation(database, staged, wanted)
            spelling = values.spelling_of(database, relation)
        query = values.query(relation, tuple(required), rewards, spelling)
        yield RowFile(path, database, relation, query, staged, staged.stat().st_mtime_ns)


def read_rows(
    path: Path,
    mapping: Mapping[str, str] | None = None,
    *,
    required: Sequence[str] = REQUIRED,
    optional: Sequence[str] = OPTIONAL,
    rewards: Rewards = ANY_REWARD,
) -> pa.Table:
    """The whole file at once, with the columns of `RowFile`."""
    with open_rows(path, mapping, required=required, optional=optional, rewards=rewards) as file:
        return pa.Table.from_batches(list(file.batches()))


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
