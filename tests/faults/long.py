"""The long form of the fault suite: `make faults`. Prints a table, and exits with 1 on a miss."""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.faults import faults
from tests.faults.stage import Stage, own_redis
from upperhand import local

TAKEOVER, CLEAN_STOP = 15, 5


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
    chosen = [getattr(faults, name) for name in options.names] or faults.ALL
    sizes = {name: getattr(options, name) for name in ("rate", "kills", "outage", "window")}
    defect = "no_fence" if options.no_fence else None

    with (
        tempfile.TemporaryDirectory() as folder,
        local.Kafka() as kafka,
        own_redis() as redis_server,
        Stage(folder, kafka, redis_server, defect=defect, **sizes) as stage,
    ):
        try:
            misses = run(stage, chosen, patience=10 if defect else 60)
        finally:
            if options.logs:
                options.logs.write_text(stage.logs())
    print(*misses, sep="\n")
    return bool(misses)


def run(stage, chosen, patience):
    print("| Fault | Events | Lost | Doubled | Longest wait, s | Slowest stop, s |")
    print("|---|--:|--:|--:|--:|--:|")
    rows, misses = [], []
    for fault in chosen:
        rows.append(row := stage.run(fault, patience))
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
        if max(row.stops, default=0) > CLEAN_STOP:
            misses.append(f"{fault.__name__}: a clean stop took over {CLEAN_STOP} s")
    totals = zip(*((r.events, r.total("lost"), r.total("doubled")) for r in rows), strict=True)
    _print("All", *(f"{sum(column):,}" for column in totals), "", "")
    return misses


def _print(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    sys.exit(main())
