"""How often training serves a model when the log holds no tastes.

python -m benchmarks.noise [--logs 600] [--first-seed 10000]
"""

import argparse
from collections import Counter

import numpy as np

from benchmarks import worlds
from upperhand.factorization import Settings, train

REWARD_TYPES = ("click", "amount", "rating")


def noise(reward_type, rng, most_rows):
    """A log in which no user prefers an arm. Its size, rates, spread and times are all drawn.

    In half of the logs the arms differ, and in half of those so does the users' keenness.
    """

    def between(low, high):
        return np.exp(rng.uniform(np.log(low), np.log(high)))

    count = int(between(60, most_rows))
    shape = int(count / between(1.5, 50)) + 2, int(between(2, 200))
    user, arm = (rng.choice(n, count, p=rng.dirichlet(np.full(n, between(0.5, 20)))) for n in shape)
    of_arms, of_users = [(0, 0), (0, 0), (0.4, 0), (0.4, 0.4)][rng.integers(4)]
    level = rng.normal(0, of_users, shape[0])[user] + rng.normal(0, of_arms, shape[1])[arm]
    if reward_type == "rating":
        reward = np.rint(rng.normal(rng.uniform(2, 4.5) + level / 2, between(0.5, 2))).clip(1, 5)
        settings = Settings(reward_type="rating", low=1, high=5)
    else:
        reward = rng.random(count) < between(0.002, 0.4) * np.exp(level)
        settings = Settings()
    if reward_type == "amount":
        settings = Settings(reward_type="amount", high=between(100, 10_000))
        reward = reward * rng.lognormal(3.5, between(0.3, 2), count).clip(max=settings.high)
    time = np.arange(count) * rng.choice([1, 3, count]) // count
    elsewhere = bool(rng.integers(2))
    return worlds.rows_of(user, arm, reward, elsewhere=elsewhere, time=time), settings


def served(seeds, most_rows):
    """How many models served, by reward type."""
    counts = Counter(dict.fromkeys(REWARD_TYPES, 0))
    for seed in seeds:
        rng, reward_type = np.random.default_rng(seed), REWARD_TYPES[seed % 3]
        counts[reward_type] += train(*noise(reward_type, rng, most_rows), rng).model is not None
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=600)
    parser.add_argument("--first-seed", type=int, default=10_000)
    parser.add_argument("--most-rows", type=int, default=100_000)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.logs)
    counts = served(seeds, arguments.most_rows)
    print(f"{counts.total()} of {len(seeds)} logs served a model: {dict(counts)}")


if __name__ == "__main__":
    main()
