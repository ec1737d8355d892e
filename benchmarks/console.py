"""What the console's pages cost a selector, and the longest that one keeps it from selecting.

It uses real Redis (TEST_REDIS, or one of its own), with Kafka in memory.
"""

import asyncio
import contextlib
import os
import resource
import time

import numpy as np
import pyarrow as pa

from tests.support.rig import rigged
from upperhand import local
from upperhand.admin.experiments import set_experiment
from upperhand.config import Experiment
from upperhand.control.archive import Remains
from upperhand.control.records import Archive
from upperhand.evaluation.report import figures_of
from upperhand.log import Omissions, segments, table_of
from upperhand.log.newest import NewestRows
from upperhand.messages import Outcome, to_time
from upperhand.reports.pages import render
from upperhand.reports.report import columns_for
from upperhand.runtime import limits
from upperhand.runtime.memory import keep_level
from upperhand.web.console import pages as console

EXPERIMENTS = 100_000
LOG_ROWS = 10_000_000
REPEATS = 5


async def measure(title, make_page):
    """Both figures are CPU time, so other work on the machine does not change them."""

    async def show():
        page = await make_page()
        frame = {"is_inside": True, "can_sign_out": False, "problem": ""}
        values = {"address": console.address, **frame, **page.values}
        await asyncio.to_thread(render, f"console/{page.template}", **values)

    await show()
    steps = []

    async def watch():
        while True:
            before = time.thread_time()
            await asyncio.sleep(0.001)
            steps.append(time.thread_time() - before)

    watcher, started = asyncio.create_task(watch()), time.process_time()
    for _ in range(REPEATS):
        await show()
    cost = (time.process_time() - started) / REPEATS
    watcher.cancel()
    print(f"{title}: {1000 * cost:.0f} ms a page; longest step {1000 * max(steps):.0f} ms")


async def fill(rig, name, arms):
    await set_experiment(rig.session, name, {"count_on": "impression"})
    await rig.session.catch_up()
    rng, count = np.random.default_rng(0), max(arms, 200)
    shown = [{"experiment": name, "id": n, "arm": f"arm {n % arms}"} for n in range(1, count + 1)]
    for message in shown:
        rig.append("impressions", message)
        if rng.random() < 0.1:
            rig.append("rewards", {"experiment": name, "id": message["id"]})
    await rig.read()


async def run(url):
    tuning = asyncio.create_task(keep_level())  # It sets the collector as a selector has it.
    await asyncio.sleep(0)
    tuning.cancel()
    async with rigged(url, {"count_on": "impression"}) as rig:
        pages, control = console.Pages(rig.kafka, lambda: rig.session), rig.session.control.state
        for arms in 4, 1000, 10_000, 100_000:
            await fill(rig, name := f"{arms:,} arms", arms)
            await measure(name, lambda name=name: pages.experiment(name))
        for number in range(25):
            await fill(rig, f"story {number}", 4)
        await measure("The list", lambda: pages.experiments({"search": "story"}))
        figures = await rig.status("story 0")
        remains = Remains.of(control.record_of("story 0"), [], figures, {}).pack()
        for number in range(EXPERIMENTS):
            record = Archive(f"story {number}-old", "arm 0", 0, remains)
            control.apply(record.key, record)
        await measure(f"Among {EXPERIMENTS:,}", lambda: pages.experiments({"search": "story"}))


def read_long_log():
    """What the reader's process does with a log, but for fetching it from Kafka."""
    rng, size, experiment = np.random.default_rng(0), 20_000, Experiment(count_on="impression")
    users, clicks = rng.integers(100_000, size=size), rng.random(size) < 0.05
    part = table_of(
        [
            Outcome("e", str(n), f"arm {n % 4}", float(clicks[n]), to_time(n), f"user {users[n]}")
            for n in range(size)
        ]
    )
    most = limits.CONSOLE_LOG_ROWS, limits.CONSOLE_LOG_BYTES
    rows = NewestRows(columns_for(experiment), Omissions(), 0, *most)
    for first in range(1, LOG_ROWS, size):
        for name in "time", "identity":
            numbers = pa.array(np.arange(first, first + size), part[name].type)
            part = part.set_column(part.column_names.index(name), name, numbers)
        for _, segment in segments.encode("e", part, 0):
            rows.add_segment(segment)
    kept = figures_of(rows.finish(), experiment).outcomes
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(f"A log of {LOG_ROWS:,} rows: {kept:,} kept, {peak:.0f} MB at the process's peak")


def main():
    read_long_log()  # First, since memory is measured by its peak.
    console.WAIT_FOR_LOG = 0  # No log reader runs here.
    with contextlib.ExitStack() as stack:
        own = os.environ.get("TEST_REDIS") or stack.enter_context(local.Redis()).address
        asyncio.run(run(f"redis://{own}/0"))


if __name__ == "__main__":
    main()
