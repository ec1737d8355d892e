"""The worlds in which regret is measured. The constants of `ucb` were tuned on other rates."""

import csv
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from upperhand.simulation.world import Bot, Traffic, World

SEED = 1_000_000
LARGEST_AMOUNT = 1000.0
FOUR, TEN = [0.2, 0.4, 0.6, 0.8], np.linspace(0.01, 0.05, 10)


class Setup(NamedTuple):
    """How to make a run's world from its number and a generator, and how many runs to make."""

    make: Callable
    traffic: Traffic
    runs: int

    def world(self, run):
        return self.make(run, np.random.default_rng([SEED, run]))


@dataclass(frozen=True)
class Novelty(World):
    """An arm that joins late starts at twice its lasting rate, and the excess fades."""

    def rates_at(self, now, end):
        return self.rates * (1 + (self.joins > 0) * np.exp(-np.abs(now - self.joins) / 10_000))


@dataclass(frozen=True)
class News(World):
    """Each story's rate halves in 50,000 decisions, and it leaves after 100,000."""

    def rates_at(self, now, end):
        return self.rates * 0.5 ** (np.abs(now - self.joins) / 50_000)

    def in_play_at(self, now):
        return (self.joins <= now) & (now < self.joins + 100_000)


def headline_rates(data):
    """Every second Upworthy test. The others were used for tuning."""
    tests = defaultdict(list)
    with (data / "upworthy" / "packages.csv").open() as file:
        for row in csv.DictReader(file):
            if row["suspect"] == "0":
                tests[row["test_id"]].append(int(row["clicks"]) / int(row["impressions"]))
    half = [rates for _, rates in sorted(tests.items()) if len(rates) > 1][1::2]
    return [half[at] for at in np.random.default_rng(SEED).permutation(len(half))]


def late(pulls):
    return Traffic(pulls, batch=500, delay=2000)


def shuffled(rates, **settings):
    """Each run has the arms in another order."""

    def make(run, rng):
        order = rng.permutation(len(rates))
        by_arm = {k: np.array(v)[order] for k, v in settings.items() if isinstance(v, list)}
        return World(np.array(rates)[order], **settings | by_arm)

    return make


def random_rates(run, rng):
    return World(rng.uniform(0.02, 0.09, rng.integers(2, 11)))


def baskets(run, rng):
    amounts = rng.uniform(20, 60, (10, 1)) * rng.lognormal(0, 1, (10, 10_000))
    return World(rng.permutation(TEN), amounts=np.minimum(amounts, LARGEST_AMOUNT))


def baskets_that_rise(run, rng):
    world = baskets(run, rng)
    later, worth = world.rates.copy(), world.rates * world.sizes.mean(axis=1)
    later[worth.argmin()] *= 1.4 * worth.max() / worth.min()
    return replace(world, later_rates=later)


def novelty(run, rng):
    return Novelty(rng.uniform(0.01, 0.05, 12), joins=np.maximum(np.arange(-4, 8), 0) * 25_000)


def news(run, rng):
    return News(0.04 * rng.lognormal(0, 0.35, 59), joins=np.arange(-19, 40) * 5000)


def worlds(data):
    tests = headline_rates(data)
    usual, prompt = late(200_000), Traffic(200_000, 500)
    cycle = {"cycle": 0.5, "cycle_length": 20_000}
    three = {"rates": [0.04, 0.02, 0.03], "joins": [0, 0, 20_000]}
    trough = {"rates": [*np.linspace(0.03, 0.045, 5), 0.055], "joins": [0] * 5 + [55_000]}

    def rise(rates, to):
        return shuffled(rates, later_rates=[to, *rates[1:]])

    return {
        "four": Setup(shuffled(FOUR), Traffic(1000), 300),
        "ten": Setup(shuffled(TEN), usual, 150),
        "many": Setup(shuffled(np.linspace(0.005, 0.02, 200)), late(1_000_000), 6),
        "random": Setup(random_rates, Traffic(100_000, 500), 400),
        "upworthy": Setup(lambda run, rng: shuffled(tests[run])(run, rng), late(100_000), 800),
        "revenue": Setup(baskets, usual, 100),
        "long": Setup(shuffled(TEN), late(5_000_000), 6),
        "a fifth shown": Setup(shuffled(TEN), Traffic(200_000, 500, 2000, 0.2, selectors=2), 15),
        "no sale": Setup(shuffled(**three), Traffic(120_000, 500), 100),
        "sale": Setup(shuffled(**three, sale=2, sale_from=20_000), Traffic(120_000, 500), 200),
        "cycle": Setup(shuffled(np.linspace(0.2, 0.28, 5), **cycle), prompt, 100),
        "trough": Setup(shuffled(**trough, **cycle), prompt, 100),
        "whale": Setup(shuffled(TEN, bot=Bot(0.3, 5000, 15_000)), prompt, 100),
        "50 to 70%": Setup(shuffled(np.linspace(0.5, 0.7, 5)), usual, 40),
        "90 to 98%": Setup(shuffled(np.linspace(0.9, 0.98, 5)), usual, 40),
        "best is late": Setup(shuffled(TEN, lateness=[0] * 9 + [10]), usual, 40),
        # Orders take three hours on average, and the run lasts 28.
        "late revenue": Setup(baskets, Traffic(200_000, 500, 21_600, per_second=2), 80),
        "rise to 6%": Setup(rise(TEN, 0.06), usual, 60),
        "rise to 7%": Setup(rise(TEN, 0.07), usual, 60),
        "rise to 10%": Setup(rise(TEN, 0.1), usual, 60),
        "late rise": Setup(rise(TEN, 0.1), late(1_000_000), 20),
        "rise to 90%": Setup(rise(FOUR, 0.9), usual, 10),
        "revenue rise": Setup(baskets_that_rise, usual, 60),
        "fall": Setup(shuffled(TEN, later_rates=[*TEN[:-1], 0.01]), usual, 40),
        "novelty": Setup(novelty, prompt, 60),
        "news": Setup(news, prompt, 30),
    }
