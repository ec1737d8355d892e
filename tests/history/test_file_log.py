"""`import`, `fit` and `evaluate` read a file alike. None of this needs a server."""

import json

import numpy as np
import pyarrow as pa
import pytest
from typer.testing import CliRunner

from upperhand.cli.app import app
from upperhand.config import Experiment
from upperhand.history import row_ids
from upperhand.history.file_log import open_log
from upperhand.history.import_plan import ImportPlan
from upperhand.log.schema import identities
from upperhand.runtime.errors import BadInput
from upperhand.runtime.spool import Spool
from upperhand.runtime.user_keys import text_keys

AMOUNTS = Experiment(count_on="impression", reward_type="amount", max=100)


@pytest.fixture
def file(tmp_path):
    def file(*lines, name="rows.csv"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text("\n".join(lines))
        return path

    return file


def evaluate(path):
    result = CliRunner().invoke(app, ["evaluate", str(path), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


class Log:
    """The rows that imports have added, as an import's plan reads them."""

    def __init__(self):
        self.tables, self.digests = [], {}

    def add(self, path, most=None):
        """Returns how many rows were added. An import that is killed adds only the first few."""
        with open_log(path, {}, AMOUNTS) as source, Spool() as spool:
            plan = ImportPlan.of(source, spool, lambda done: None)
            self.digests |= plan.name_rows(self.digests)
            rows = plan.rows.append_column("identity", [plan.identity])
            rows = rows.append_column("imported", pa.repeat(True, len(rows)))
            new = plan.new_rows(pa.concat_tables([rows.slice(0, 0), *self.tables]))
        self.tables.append(rows.filter(new).slice(0, most))
        return len(self.tables[-1])

    def add_by_content(self, arms, rewards, times, users=None, ids=None):
        """Adds rows under the ids that the first release gave to all that had a time or a user."""
        shown = row_ids.of_arm_and_reward(text_keys(arms), rewards := np.array(rewards, float))
        times = np.array(times, np.int64)
        keys = row_ids.by_content(row_ids.mix(shown, text_keys(users or [None] * len(arms)), times))
        no, yes = np.zeros(len(arms), bool), np.ones(len(arms), bool)
        columns = {"arm": pa.array(arms).dictionary_encode(), "reward": rewards, "time": times}
        identity = identities(ids or row_ids.as_ids(keys).to_pylist(), times)
        flags = {"unprompted": no, "with_id": no, "identity": identity, "imported": yes}
        self.tables.append(pa.table(columns | flags))


@pytest.mark.parametrize("empty", ["", "NULL"])
def test_an_empty_amount_is_zero_as_after_a_left_join(file, empty):
    rows = [f"{arm},{amount},0.5" for arm in "ab" for amount in [50] * 40 + [empty] * 360]
    path, log = file("arm,reward,propensity", *rows), Log()
    found = evaluate(path)
    assert (found["snips"]["value"], found["notes"]) == (5, ["720 empty rewards count as 0."])
    assert log.add(path) == 800
    assert log.tables[0]["reward"].to_numpy().mean() == 5


@pytest.mark.parametrize(
    ("column", "given", "mean"),
    [("rating", (4, 4), 4), ("reward", (3, 5), 4), ("reward", (1, 1), 0.5), ("amount", (3, 5), 2)],
)
def test_only_an_empty_rating_is_left_out(file, column, given, mean):
    rows = [f"{arm},{reward},0.5" for arm in "ab" for reward in (*given, "", "")]
    assert evaluate(file(f"arm,{column},propensity", *rows * 20))["snips"]["value"] == mean


def test_rows_that_repeat_an_id_and_a_time_count_once(file):
    rows = [f"{n},2024-01-31,{'ab'[n % 2]},{int(n < 100)},0.5" for n in range(1000)]
    path = file("id,time,arm,reward,propensity", *rows, *rows[:100])
    found = evaluate(path)
    assert (found["snips"]["value"], found["left_out"]) == (0.1, {"repeated": 100})
    assert Log().add(path) == 1000


def test_an_id_with_two_rewards_is_refused_by_its_part_and_line(file):
    file("id,arm,reward,propensity", "1,a,1,0.5", name="parts/0.csv")
    path = file("id,arm,reward,propensity", "2,b,1,0.5", "1,a,0,0.5", name="parts/1.csv")
    with pytest.raises(BadInput, match=r"1\.csv, line 3: an earlier row has its id"):
        evaluate(path.parent)


def test_undefined_users_are_evaluated_as_no_user(file):
    def estimates(nobody):
        rows = [f"{'ab'[n % 2]},{int(n < 100)},0.5,{n if n > 200 else nobody}" for n in range(400)]
        return evaluate(file("arm,reward,propensity,user", *rows))

    assert estimates("undefined") == estimates("")


def test_columns_that_may_hold_the_time_or_the_user_are_named(file):
    path = file("event_timestamp,user_pseudo_id,variant,clicked", "1706693400,u,a,1")

    def notes(mapping):
        with open_log(path, mapping) as source:
            return source.notes()

    [note] = notes({})
    assert "time or user" in note and "'event_timestamp', 'user_pseudo_id'" in note
    assert notes({"time": "event_timestamp", "user": ""}) == []


HEADER, DAY = "date,variant,clicked", 86_400_000


def clicks(seed, days, count=1000):
    """Columns of arms, clicks and days, in no order."""
    rng = np.random.default_rng(seed)
    times = rng.choice(days, count) * DAY + 19_723 * DAY
    return rng.choice(["a", "b"], count).tolist(), (rng.random(count) < 0.1) * 1, times


def lines(columns, days=range(1000)):
    rows = zip(*columns, strict=True)
    return [f"{t // 1000},{arm},{click}" for arm, click, t in rows if t // DAY - 19_723 in days]


@pytest.mark.parametrize(("days", "sizes"), [(30, (1000, 1000)), (1, (900, 20))])
def test_parts_whose_rows_merely_look_alike_are_all_added_once(file, days, sizes):
    parts = [
        file(HEADER, *lines(clicks(n, range(days), size)), name=f"parts/{n}.csv")
        for n, size in enumerate(sizes)
    ]
    log = Log()
    assert [log.add(path) for path in [*parts, parts[1], parts[0].parent]] == [*sizes, 0, 0]
    log = Log()
    assert [log.add(path) for path in [parts[0].parent, parts[1]]] == [sum(sizes), 0]


def test_parts_that_begin_alike_are_all_added_once(file):
    for name, count in ("0", 1), ("1", 3), ("2", 3):
        path = file("arm,reward", *["a,0"] * count, name=f"parts/{name}")
    log = Log()
    assert [log.add(path.parent) for _ in range(2)] == [7, 0]


def test_exports_of_overlapping_days_add_each_row_once_though_killed(file):
    columns, log = clicks(0, range(15)), Log()
    first = lines(columns, range(9)) + lines(columns, [9])[:20]
    later = file(HEADER, *reversed(lines(columns, range(5, 15))), name="later.csv")
    added = [log.add(file(HEADER, *first)), log.add(later, most=100), log.add(later)]
    assert (sum(added), log.add(later)) == (1000, 0)


def test_rows_that_the_first_release_imported_are_still_repeats(file):
    log, parts = Log(), [clicks(seed, range(3)) for seed in range(2)]
    for part in parts:
        log.add_by_content(*part)
    log.add_by_content(["12.0", "a"], [1, 0], [0, 0], users=["7.0", "undefined"])
    log.add_by_content(["12.0"], [1], [0], ids=["x"])
    assert [log.add(file(HEADER, *lines(part))) for part in parts] == [0, 0]
    assert log.add(file("arm,reward,user", "12.0,1,7.0", "a,0,undefined")) == 0
    assert log.add(file("id,arm,reward", "x,12.0,1")) == 0
