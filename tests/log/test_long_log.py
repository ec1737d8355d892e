import tempfile

import numpy as np
import pyarrow as pa
import pytest

from upperhand.log import long_log
from upperhand.log.builder import LogBuilder
from upperhand.log.long_log import LongLog
from upperhand.log.omissions import Omissions
from upperhand.log.schema import SCHEMA, table_of
from upperhand.messages import Outcome, to_time
from upperhand.runtime import spool
from upperhand.runtime.errors import UpperhandError
from upperhand.runtime.spool import Spool

ROWS = 3000
TIMES = {
    "in order": lambda rng: np.arange(ROWS) // 3,
    "nearly in order": lambda rng: np.arange(ROWS) + rng.integers(200, size=ROWS),
    "backwards": lambda rng: np.arange(ROWS)[::-1],
    "shuffled, with ties": lambda rng: rng.integers(40, size=ROWS),
    "with no times": lambda rng: np.zeros(ROWS, int),
}


@pytest.mark.parametrize("times", TIMES)
def test_a_log_on_disk_reads_as_the_sorted_log_in_memory_does(times, monkeypatch):
    monkeypatch.setattr(long_log, "RUN_BYTES", 40_000)
    monkeypatch.setattr(long_log, "_BLOCKS_IN_RUN", 8)
    monkeypatch.setattr(long_log, "_FEWEST_BLOCKS_MERGED", 2)
    monkeypatch.setattr(spool, "_KEPT_IN_MEMORY", 1)
    rng = np.random.default_rng(0)
    outcomes = [
        Outcome("e", str(n), f"arm{n // 70}", 1.0, to_time(int(time)), metrics={f"m{n % 3}": n})
        for n, time in enumerate(TIMES[times](rng))
    ]
    tables = [table_of(outcomes[start : start + 100]) for start in range(0, ROWS, 100)]
    # These repeats differ in when they entered, which shows that the first sighting is kept.
    tables.append(table_of([outcomes[at] for at in rng.integers(ROWS, size=200)], entered=5))
    builder = LogBuilder(None, Omissions(), 0)
    with Spool() as file:
        log = LongLog(file, SCHEMA.names)
        for table in tables:
            builder.add(table)
            log.add(table)
        log.finish()
        wanted = builder.finish().sort_by("time").to_pylist()
        parts = list(log.parts())
        assert [row for part in parts for row in part.to_pylist()] == wanted
        assert max(map(len, parts)) < ROWS / 3
        assert len(log) == sum(map(len, log.parts(["arm"]))) == ROWS


def test_a_spool_that_cannot_be_written_names_the_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_KEPT_IN_MEMORY", 1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with Spool() as file, pytest.raises(UpperhandError, match=r"absent: .*TMPDIR"):
        file.append(pa.table({"a": [1]}))
