"""CPU time of one call to each policy, in microseconds.

uv run python -m benchmarks.regret_speed
"""

import time
from functools import partial
from itertools import count

import numpy as np

from upperhand import policies
from upperhand.policies import Batch, Counter, Eligibility, Evidence, Observed, Rules, Statistics

# Arms, requests, and how many arms each request lists as eligible (+) or excludes (-).
CASES = [
    (10, 1, 0),
    (10, 5000, 0),
    (300, 2000, 20),
    (300, 2000, -3),
    (1000, 100, 0),
    (100_000, 1000, 0),
    (100_000, 1000, 20),
]


def microseconds(call):
    call()
    calls, start = 0, time.process_time()
    while time.process_time() - start < 0.1:
        call()
        calls += 1
    return (time.process_time() - start) / calls * 1e6


def one_second(totals, evidence, rates, clock, rng):
    """Adds a row of pulls and late clicks for up to 2,000 arms, and reviews them."""
    now, arms = next(clock), rng.permutation(len(totals))[:2000]
    rows = np.full((len(arms), len(Observed)), 100.0)
    rows[:, Observed.ARM], rows[:, Observed.OPENED] = arms, now - 5000
    rows[:, Observed.DELAY] = rng.uniform(0, 5000, len(arms))
    rows[:, Observed.REWARD :] = rng.binomial(100, rates[arms])[:, None]
    totals[arms, : Counter.OBSERVED] += 100
    totals[arms, Counter.OBSERVED : Counter.IMPORTED_PULLS] += rows[:, Observed.COUNT :]
    evidence.add(rows)
    evidence.review(Rules(), totals, now)


def main():
    rng = np.random.default_rng(0)
    columns = ["arms", "requests", "listed", *policies.POLICIES, "review", "summarise", "bytes"]
    print(*(f"{column:>10}" for column in columns))
    for arms, size, listed in CASES:
        totals, evidence, clock = np.zeros((arms, len(Counter))), Evidence(), count(1000, 1000)
        review = partial(one_second, totals, evidence, rng.uniform(0.01, 0.05, arms), clock, rng)
        for _ in range(30):
            review()
        statistics = Statistics(totals, evidence, np.ones(arms), np.ones(arms, bool))
        batch = Batch(size)
        if listed:
            offsets = np.arange(size + 1, dtype=np.int32) * abs(listed)
            lists = rng.integers(arms, size=offsets[-1], dtype=np.int32)
            batch.eligibility = Eligibility(offsets, lists, np.full(size, listed > 0))
        calls = [
            *(
                partial(policies.choose, Rules(p), statistics, batch, rng)
                for p in policies.POLICIES
            ),
            review,
            partial(policies.summarise, Rules(), statistics),
        ]
        print(*(f"{x:10,.0f}" for x in (arms, size, listed, *map(microseconds, calls))), end="")
        print(f"{len(evidence.to_bytes()):11,}")


if __name__ == "__main__":
    main()
