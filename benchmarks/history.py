"""Times import, report, evaluate, explain and export on a long log, with real Kafka and Redis."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import duckdb

from upperhand import local

UPPERHAND = [sys.executable, "-m", "upperhand"]
# 90 days of 50 arms, with a user for every five pulls and a tenth of them held out.
PULLS = """
    SELECT 'banner' AS experiment, md5(n::VARCHAR) AS id,
        make_timestamp(1700000000000000 + n * (7776000000000 // {rows})) AS time,
        'arm-' || number AS arm, (hash(n, 1) % 1000 < 20 + number)::DOUBLE AS reward,
        'user-' || visitor AS user, CASE WHEN holdout THEN 0.02 ELSE (2 * number + 1) / 2500 END
        AS propensity, 'ucb' AS policy, CASE WHEN NOT holdout THEN 1 + n // 100000 END AS model,
        holdout, 50 AS eligible, CASE WHEN NOT holdout THEN 1.0 END AS affinity,
        NULL::VARCHAR[] AS arms, NULL::VARCHAR[] AS exclude, NULL::VARCHAR AS selected,
        false AS imported, false AS unprompted
    FROM (SELECT range AS n, hash(n) % ({rows} // 5) AS visitor, visitor % 10 = 0 AS holdout,
        CASE WHEN holdout THEN hash(n, 2) % 50 ELSE floor(sqrt(hash(n, 2) % 2500)) END::INT
        AS number
        FROM range({rows}))"""


def measure(label, *arguments):
    started = time.monotonic()
    process = subprocess.Popen([*UPPERHAND, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{label} failed")
    gigabytes = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    cpu, wall = usage.ru_utime + usage.ru_stime, time.monotonic() - started
    print(f"{label}: {cpu:.1f} CPU s, {wall:.1f} s, {gigabytes:.2f} GB", flush=True)


def configure(folder, prefix, kafka, redis):
    """Returns the trainer's address."""
    address = f"127.0.0.1:{local.free_port()}"
    (folder / "upperhand.toml").write_text(f"""
        prefix = "{prefix}"
        data_dir = "{folder / "data"}"
        kafka.brokers = ["{kafka.address}"]
        redis.url = "{redis.url}"
        http.trainer_bind = "{address}"
        experiments.banner = {{ count_on = "impression", holdout = 0.1, retrain_every = "9d" }}""")
    os.environ["UPPERHAND_CONFIG"] = str(folder / "upperhand.toml")
    return address


def let_the_trainer_store(rows, address):
    trainer = subprocess.Popen([*UPPERHAND, "run", "--role", "trainer"], stderr=subprocess.DEVNULL)
    try:
        while stored(address) < rows:
            if trainer.poll() is not None:
                sys.exit("the trainer ended")
            time.sleep(1)
    finally:
        trainer.terminate()
        trainer.wait()


def stored(address):
    try:
        with urllib.request.urlopen(f"http://{address}/metrics") as answer:
            lines = answer.read().decode().splitlines()
    except OSError:
        return 0
    logged = (line for line in lines if line.startswith("upperhand_logged_outcomes_total"))
    return sum(float(line.split()[-1]) for line in logged)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--csv-only", action="store_true", help="stop after the first import")
    options = parser.parse_args()
    rows = options.rows
    with tempfile.TemporaryDirectory() as name, local.Kafka() as kafka, local.Redis() as redis:
        folder = Path(name)
        plain, full = folder / "plain.csv", folder / "full.parquet"
        with duckdb.connect(config={"threads": 1}) as database:
            database.sql(PULLS.format(rows=rows)).write_parquet(str(full))
            columns = database.read_parquet(str(full)).select("user, arm, reward, propensity, time")
            columns.write_csv(str(plain))

        configure(folder, "plain", kafka, redis)
        measure("import, CSV of five columns", "import", "banner", plain)
        if options.csv_only:
            return

        address = configure(folder, "full", kafka, redis)
        measure("import, Parquet of every column", "import", "banner", full)
        let_the_trainer_store(rows, address)
        measure("import, the same file again", "import", "banner", full)
        measure("report", "report", "banner")
        measure("report --html", "report", "banner", "--html", folder / "report.html")
        measure("evaluate", "evaluate", "banner")
        measure("explain", "explain", "banner", "cfcd208495d565ef66e7dff9f98764da")
        measure("export, Parquet", "export", "banner", folder / "log.parquet")


if __name__ == "__main__":
    main()
