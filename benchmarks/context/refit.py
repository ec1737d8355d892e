"""One training run on a long log with 16 keys, from its segments to the model's bytes.

python -m benchmarks.context.refit [--rows N]
"""

import argparse
import resource
import time

import numpy as np
import pyarrow as pa

from benchmarks.context import worlds
from upperhand.config import Experiment
from upperhand.log import segments, table_of
from upperhand.messages import Outcome, to_time
from upperhand.trainer.job import Job, run

VISITORS = 100_000


def stored(rows, rng):
    """Yields segments, in which the same visitors come again with fresh arms and fresh luck."""
    world = worlds.sparse(rng, VISITORS)
    outcomes = [
        Outcome("e", f"{n:032x}", "0", 0.0, to_time(0), policy="ucb", context=context)
        for n, context in enumerate(world.contexts)
    ]
    table = table_of(outcomes, 1).combine_chunks()
    names = pa.array(list(map(str, range(world.rates.shape[1]))))
    for start in range(0, rows, VISITORS):
        arm = rng.integers(len(names), size=VISITORS, dtype=np.int32)
        fresh = {
            "arm": pa.DictionaryArray.from_arrays(arm, names),
            "reward": (rng.random(VISITORS) < world.rates[np.arange(VISITORS), arm]) * 1.0,
            "time": np.arange(start, start + VISITORS),
            "identity": rng.integers(2**64, size=VISITORS, dtype=np.uint64),
        }
        columns = {name: fresh.get(name, table[name]) for name in table.column_names}
        for _, value in segments.encode("e", pa.table(columns, table.schema), 0):
            yield value


def timed_apart(values, spent):
    """Adds the time that making the segments takes to `spent`, and their bytes."""
    while True:
        start, value = time.process_time(), next(values, None)
        spent += time.process_time() - start, len(value or b"")
        if value is None:
            return
        yield value


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    rows = parser.parse_args().rows
    settings = Experiment(count_on="selection", context=True).model_dump()
    sample = list(stored(VISITORS, np.random.default_rng(0)))
    run(Job(settings, 0, b"", (), sample=sample[:2]), sample[:2])  # loads the compiled code

    spent, start = np.zeros(2), time.process_time()
    values = timed_apart(stored(rows, np.random.default_rng(0)), spent)
    findings, model = run(Job(settings, 0, b"", (), sample=sample), values)
    seconds = time.process_time() - start - spent[0]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{findings.rows:,} rows: {seconds:.1f} CPU s, {peak:.2f} GB at the peak")
    print(f"{spent[1] / rows:.0f} bytes a row in the log, and a model of {len(model):,} bytes")
    print(findings.reason)


if __name__ == "__main__":
    main()
