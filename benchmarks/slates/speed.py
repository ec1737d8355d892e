"""CPU microseconds for one batch of slates of 5, beside one of single arms.

uv run python -m benchmarks.slates.speed
"""

from functools import partial
from itertools import count

import numpy as np

from benchmarks.regret_speed import microseconds, one_second
from upperhand import policies
from upperhand.policies import Batch, Counter, Eligibility, Evidence, Rules, Statistics

BIAS = np.arange(1, 6) ** -0.5


def batches(arms, size, rng):
    def listing(each, only):
        offsets = np.arange(size + 1, dtype=np.int32) * each
        lists = rng.integers(arms, size=offsets[-1], dtype=np.int32)
        return Batch(size, eligibility=Eligibility(offsets, lists, np.full(size, only)))

    found = {"plain": Batch(size), "lists 20": listing(20, True), "excludes 3": listing(3, False)}
    if arms * size <= 10**7:
        tastes = rng.lognormal(0, 0.3, (size, arms)).astype(np.float32)
        found["a model"] = Batch(size, affinity=lambda rows, _: tastes[rows[0] : rows[-1] + 1])
    return found


def main():
    rng = np.random.default_rng(0)
    print("| Arms | Requests | Each request |", *(f"`{name}` |" for name in policies.POLICIES))
    for arms, sizes in (2000, (1, 4000)), (100_000, (1000,)):
        totals, evidence, clock = np.zeros((arms, len(Counter))), Evidence(), count(1000, 1000)
        rates = rng.uniform(0.01, 0.05, arms)
        for _ in range(10):
            one_second(totals, evidence, rates, clock, rng)
        statistics = Statistics(totals, evidence, np.ones(arms), np.ones(arms, bool))
        for size in sizes:
            counts = np.full(size, len(BIAS))
            for kind, batch in batches(arms, size, rng).items():
                print(f"| {arms:,} | {size:,} | {kind} |", end="")
                for name in policies.POLICIES:
                    given = Rules(name), statistics, batch
                    slates = microseconds(
                        partial(policies.choose_slates, *given, counts, BIAS, rng)
                    )
                    single = microseconds(partial(policies.choose, *given, rng))
                    print(f" {slates:,.0f} ({single:,.0f}) |", end="")
                print()
        pulls = rng.poisson(50, (len(BIAS), arms)).astype(float)
        fit = partial(policies.position_bias, pulls, rng.poisson(pulls * rates * BIAS[:, None]))
        print(f"Fitting the bias of {arms:,} arms: {microseconds(fit):,.0f}")


if __name__ == "__main__":
    main()
