"""The long form of the fault suite: `make faults`. Prints a table, and exits with 1 on a miss."""

import argparse
import contextlib
import itertools
import sys
import tempfile
from pathlib import Path

from tests.faults import cluster_faults, faults
from tests.faults.clusters import cluster_stage
from tests.faults.stage import Stage, own_redis
from upperhand import local

TAKEOVER, FAILOVER, CLEAN_STOP = 15, 30, 5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only these faults")
    parser.add_argument("--rate", type=int, default=2800, help="decisions a second")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--outage", type=float, default=60, help="seconds")
    parser.add_argument("--window", type=float, default=3, help="seconds")
    parser.add_argument("--no-fence", action="store_true", help="show that the suite can fail")
    parser.add_argument("--logs", type=Path, help="write the workers' logs to this file")
    options = parser.parse_args()
    known = {fault.__name__: fault for fault in (*faults.ALL, *cluster_faults.ALL)}
    chosen = [known[name] for name in options.names or known]
    sizes = {name: getattr(options, name) for name in ("rate", "kills", "outage", "window")}
    defect = "no_fence" if options.no_fence else None

    logs = []
    try:
        misses = report(run(chosen, sizes | {"defect": defect}, 10 if defect else 60, logs))
    finally:
        if options.logs:
            options.logs.write_text("\n".join(logs))
    print(*misses, sep="\n")
    return bool(misses)


@contextlib.contextmanager
def single_stage(folder, **settings):
    with (
        local.Kafka() as kafka,
        own_redis() as redis_server,
        Stage(folder, kafka, redis_server, **settings) as stage,
    ):
        yield stage


def run(chosen, settings, patience, logs):
    """Yields each fault and its row. The faults of clusters have a stage of their own."""
    for on_clusters, group in itertools.groupby(chosen, cluster_faults.ALL.__contains__):
        make = cluster_stage if on_clusters else single_stage
        with tempfile.TemporaryDirectory() as folder, make(folder, **settings) as stage:
            try:
                for fault in group:
                    yield fault, stage.run(fault, patience)
            finally:
                logs.append(stage.logs())


def report(results):
    print("| Fault | Events | Lost | Doubled | Longest wait, s | Slowest stop, s |")
    print("|---|--:|--:|--:|--:|--:|")
    rows, misses = [], []
    for fault, row in results:
        rows.append(row)
        stop = f"{max(row.stops):.1f}" if row.stops else ""
        counts = row.events, row.total("lost"), row.total("doubled")
        _print(fault.__doc__, *(f"{count:,}" for count in counts), f"{row.longest_wait:.1f}", stop)
        misses += [
            f"{fault.__name__}: {n:,} {side}: {what}" for (side, what), n in row.errors.items()
        ]
        if row.tracebacks:
            misses.append(f"{fault.__name__}: a worker logged a traceback")
        if fault in faults.CRASHES and row.longest_wait > TAKEOVER:
            misses.append(f"{fault.__name__}: a takeover took over {TAKEOVER} s")
        if fault in cluster_faults.ALL and row.longest_wait > FAILOVER:
            misses.append(f"{fault.__name__}: a failover took over {FAILOVER} s")
        if (start := max(row.starts, default=0)) > FAILOVER:
            misses.append(f"{fault.__name__}: a start took {start:.0f} s, over {FAILOVER}")
        if max(row.stops, default=0) > CLEAN_STOP:
            misses.append(f"{fault.__name__}: a clean stop took over {CLEAN_STOP} s")
    totals = zip(*((r.events, r.total("lost"), r.total("doubled")) for r in rows), strict=True)
    _print("All", *(f"{sum(column):,}" for column in totals), "", "")
    return misses


def _print(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    sys.exit(main())
