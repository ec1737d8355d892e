"""CPU time of one call to each policy, in microseconds.

uv run python -m benchmarks.regret_speed
"""

import time
from functools import partial

import numpy as np

from upperhand import policies
from upperhand.policies import Batch, Counter, Eligibility, Rules, Statistics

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


def main():
    rng = np.random.default_rng(0)
    columns = ["arms", "requests", "listed", *policies.POLICIES, "review", "summarise"]
    print(*(f"{column:>10}" for column in columns))
    for arms, size, listed in CASES:
        totals, pulls = np.zeros((arms, len(Counter))), rng.integers(50, 5000, arms)
        totals[:, : Counter.REWARD_SUM] = pulls[:, None]
        clicks = rng.binomial(pulls, rng.uniform(0.01, 0.05, arms))
        totals[:, Counter.REWARD_SUM] = totals[:, Counter.REWARD_SQUARES] = clicks
        memory = np.zeros((arms, policies.MEMORY_WIDTH))
        statistics = Statistics(totals, memory, np.ones(arms), np.ones(arms, bool))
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
            partial(policies.review, Rules(), totals, memory, 1.0),
            partial(policies.summarise, Rules(), statistics),
        ]
        print(*(f"{x:10,.0f}" for x in (arms, size, listed, *map(microseconds, calls))))


if __name__ == "__main__":
    main()
