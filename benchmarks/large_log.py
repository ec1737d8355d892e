"""One training on 100 million outcomes of a million users, and the cost of serving its model.

python -m benchmarks.large_log [--rows N] [--users N] [--arms N] [--ratings] [--elsewhere]
"""

import argparse
import resource
import time
import timeit

import numpy as np

from benchmarks.worlds import names
from upperhand.factorization import Model, Rows, Settings, train
from upperhand.policies import Batch, Counter, Evidence, Rules, Statistics, choose
from upperhand.runtime.user_keys import user_keys

RANK = 6
ROWS_AT_ONCE = 1_000_000


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def simulate(arguments, rng):
    """The rows, and a function that gives the true mean rewards of pairs."""
    count = arguments.rows
    users = rng.normal(0, RANK**-0.5, (arguments.users, RANK)).astype(np.float32)
    arms = rng.normal(size=(arguments.arms, RANK)).astype(np.float32)

    def truth(user, arm):
        appeal = np.einsum("ij,ij->i", users.take(user, 0), arms.take(arm, 0))
        return (
            (3 + 0.5 * appeal).clip(1, 5) if arguments.ratings else 1 / (1 + np.exp(3.5 - appeal))
        )

    user = rng.integers(arguments.users, size=count, dtype=np.int32)
    arm = rng.integers(arguments.arms, size=count, dtype=np.int32)
    reward = np.empty(count, np.float32)
    for start in range(0, count, ROWS_AT_ONCE):
        part = slice(start, start + ROWS_AT_ONCE)
        means = truth(user[part], arm[part])
        luck = rng.random(len(means), np.float32)
        reward[part] = (means + 3 * luck - 1.5).clip(1, 5) if arguments.ratings else luck < means
    propensity = np.full(count, 1 / arguments.arms, np.float32)
    elsewhere = np.full(count, arguments.elsewhere)
    keys = user_keys(names(arguments.users))
    rows = Rows(user, arm, reward, propensity, np.arange(count), elsewhere, keys, names(len(arms)))
    return rows, truth


def serving_microseconds(model, rows, size, rng):
    """Lookup, affinities and choice among 100 arms, for one batch."""
    arms = model.arm_rows(rows.arm_names[:100])
    totals = np.zeros((len(arms), len(Counter)))
    totals[:, : Counter.REWARD_SUM] = 20_000
    totals[:, [Counter.REWARD_SUM, Counter.REWARD_SQUARES]] = rng.poisson(1000, (len(arms), 1))
    statistics = Statistics(totals, Evidence(), np.ones(len(arms)), np.ones(len(arms), bool))
    batches = iter(rng.choice(rows.user_keys, (200, size)))

    def serve():
        users = model.user_rows(next(batches))
        batch = Batch(size, affinity=lambda asked, some: model.affinity(users[asked], arms[some]))
        choose(Rules(), statistics, batch, rng)

    return 1e6 * np.median(timeit.repeat(serve, number=1, repeat=200, timer=time.process_time))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--users", type=int, default=1_000_000)
    parser.add_argument("--arms", type=int, default=1000)
    parser.add_argument("--ratings", action="store_true")
    parser.add_argument("--elsewhere", action="store_true", help="as if they were imported")
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    rows, truth = simulate(arguments, rng)
    settings = Settings("anchored", "rating", 1, 5) if arguments.ratings else Settings()
    before, cpu, wall = peak_gigabytes(), time.process_time(), time.perf_counter()
    training = train(rows, settings, rng)
    print(f"{time.process_time() - cpu:.0f} CPU s, {time.perf_counter() - wall:.0f} s by the clock")
    print(f"{peak_gigabytes():.2f} GB at the peak, of which {before:.2f} GB before training")
    print(training.reason)

    stored = training.model.to_bytes()
    loading = timeit.timeit(lambda: Model.from_bytes(stored), number=10) / 10
    print(f"The model takes {len(stored) / 1e6:.0f} MB and loads in {loading * 1e3:.2f} ms")
    model = Model.from_bytes(stored)
    user, arm = rows.user[:100_000], rng.permutation(rows.arm[:100_000])
    predictions = model.predict(
        model.user_rows(rows.user_keys[user]), model.arm_rows(rows.arm_names)[arm]
    )
    explained = 1 - np.mean((predictions - truth(user, arm)) ** 2) / truth(user, arm).var()
    print(f"It explains {explained:.1%} of the variance of the true means")
    for size in (5, 1000):
        print(f"A batch of {size} takes {serving_microseconds(model, rows, size, rng):.0f} µs")


if __name__ == "__main__":
    main()
