import asyncio

import numpy as np
import psutil
import pytest

from upperhand.config import Experiment, make_config
from upperhand.control.records import Stage
from upperhand.log import Omissions, table_of
from upperhand.log.newest import NewestRows
from upperhand.messages import Outcome, to_time
from upperhand.reports.overview import Overview
from upperhand.web.console import log_job
from upperhand.web.console.log_reader import LogReader


@pytest.mark.parametrize(("rows", "size"), [(100, 10**9), (10**9, 1600)])
def test_only_the_newest_rows_are_held_in_whatever_order_they_come(rows, size):
    newest = NewestRows(["time"], Omissions(), 0, rows, size)
    for times in np.random.default_rng(0).permutation(1000).reshape(50, -1).tolist():
        newest.add(table_of([Outcome("e", str(t), "a", 0.0, to_time(t + 1)) for t in times]))
        assert sum(map(len, newest._parts)) <= 150
    kept = sorted(newest.finish()["time"].to_pylist())
    assert newest.is_cut and 90 <= len(kept) <= 100
    assert kept == list(range(1001 - len(kept), 1001))


def readers():
    return [child for child in psutil.Process().children() if log_job.__name__ in child.cmdline()]


async def test_a_reader_that_is_killed_costs_one_reading_and_none_outlives_the_selector(
    kafka, prefix
):
    config = make_config({"prefix": prefix, "kafka": {"brokers": [kafka.address]}})

    def job(name):
        overview = Overview(name, Experiment(count_on="impression"), Stage(name), None)
        return log_job.Job(config, overview, Omissions(), 0)

    logs = LogReader()
    reading = asyncio.create_task(logs.read_forever())
    assert await logs.latest(job("a"), patience=0) is None
    while not readers():  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    readers()[0].kill()
    assert "could not be read" in (await logs.latest(job("a"), patience=120)).html
    assert "Traffic over time" in (await logs.latest(job("b"), patience=120)).html
    reading.cancel()
    await asyncio.wait([reading])
    assert not readers()
