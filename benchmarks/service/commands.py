"""The time of each command, on a short log and on a long one."""

import os
import subprocess
import time
from functools import partial

import duckdb

from benchmarks.history import PULLS
from benchmarks.service.figures import Figure
from tests.support.service import UPPERHAND, eventually

FIRST_ID = "cfcd208495d565ef66e7dff9f98764da"


def _time(service, rows, *words):
    started, spent = time.perf_counter(), sum(os.times()[2:4])
    command = [*UPPERHAND, *map(str, words), "--config", service.path]
    done = subprocess.run(command, capture_output=True, text=True, cwd=service.folder)
    seconds, name = time.perf_counter() - started, f"{rows:,} rows: {' '.join(map(str, words))}"
    if done.returncode:
        return Figure(name, None, note=(done.stderr or done.stdout).strip()[-200:])
    return Figure(name, seconds, "s", note=f"{sum(os.times()[2:4]) - spent:.1f} CPU s")


def commands(size, rig):
    rows = size if size < 10_000 else rig.count(size)
    experiment = {"count_on": "impression", "holdout": 0.1, "retrain_every": "9d"}
    with rig.service({"banner": experiment}) as service:
        with duckdb.connect(config={"threads": 1}) as database:
            pulls = database.sql(PULLS.format(rows=rows))
            pulls.write_parquet(str(service.folder / "pulls.parquet"))
            ratings = pulls.select("user, arm, 1 + hash(user, arm) % 5 AS reward")
            ratings.write_csv(str(service.folder / "ratings.csv"))
            ratings.limit(1000).write_csv(str(service.folder / "test.csv"))
        timed = partial(_time, service, rows)
        yield timed("simulate", "--rates", "0.01,0.02,0.03", "--pulls", rows, "--batch", 100)
        yield timed("fit", "ratings.csv", "--test", "test.csv")
        yield timed("evaluate", "pulls.parquet")
        yield timed("import", "banner", "pulls.parquet")

        worker = service.start(None)
        eventually(lambda: _logged(worker) >= rows, timeout=1800, every=1)
        yield timed("status")
        yield timed("doctor")
        for change in "add", "pause", "resume":
            yield timed("arms", change, "banner", "new")
        yield timed("report", "banner")
        yield timed("evaluate", "banner")
        yield timed("explain", "banner", FIRST_ID)
        yield timed("export", "banner", "log.parquet")
        yield timed("models", "retrain", "banner", "--wait")
        yield timed("models", "list", "banner")
        yield timed("models", "rollback", "banner", "--lift")
        yield timed("forget", "user-1")
        worker.stop()
        service.redis.kill()
        service.redis.start()
        yield timed("rebuild")


def _logged(worker):
    try:
        return worker.metric("upperhand_logged_outcomes_total", trainer=True)
    except OSError:
        return 0


PARTS = {"short-log": partial(commands, 5000), "long-log": partial(commands, 1_000_000)}
