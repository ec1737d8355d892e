"""Regret of every policy, beside MABWiser, River and Vowpal Wabbit.

uv run --with mabwiser --with river --with vowpalwabbit python -m benchmarks.regret DATA

DATA holds upworthy/packages.csv, with test_id, impressions, clicks and suspect for each headline.
The constants of `ucb` were tuned on other rates and seeds, and on the tests skipped here.
"""

import argparse
import csv
import os
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.regret_peers import PEERS, play

SEED = 1_000_000
LARGEST_AMOUNT = 1000.0
TEN = np.linspace(0.01, 0.05, 10)
# Of a world's runs for peers. The slow and the hopeless get fewer.
PEER_SHARE = defaultdict(
    lambda: 0.25,
    {"MABWiser Thompson": 1, "River Thompson": 1, "MABWiser UCB1": 0.1, "River UCB": 0.1}
    | {"VW greedy": 0.03, "VW SquareCB": 0.03},
)


def headline_rates(data):
    tests = defaultdict(list)
    with (data / "upworthy" / "packages.csv").open() as file:
        for row in csv.DictReader(file):
            if row["suspect"] == "0":
                tests[row["test_id"]].append(int(row["clicks"]) / int(row["impressions"]))
    unseen = [rates for _, rates in sorted(tests.items()) if len(rates) > 1][1::2]
    return [unseen[at] for at in np.random.default_rng(SEED).permutation(len(unseen))]


def worlds(data):
    """Name -> a run's world, the traffic, and the runs of ucb, of the others and of peers."""
    from upperhand.simulation import Traffic, World

    def shuffled(rates, later=None):
        def make(run, rng):
            order = rng.permutation(len(rates))
            return World(np.array(rates)[order], None if later is None else np.array(later)[order])

        return make

    def baskets(run, rng):
        amounts = rng.uniform(20, 60, (10, 1)) * rng.lognormal(0, 1, (10, 10_000))
        return World(rng.permutation(TEN), amounts=np.minimum(amounts, LARGEST_AMOUNT))

    def late(pulls):
        return Traffic(pulls, batch=500, delay=2000)

    def baskets_that_rise(run, rng):
        world = baskets(run, rng)
        sizes, later = world.sizes.mean(axis=1), world.rates.copy()
        worth = world.rates * sizes
        later[worth.argmin()] *= 1.4 * worth.max() / worth.min()
        return replace(world, later_rates=later)

    tests, four, usual = headline_rates(data), [0.2, 0.4, 0.6, 0.8], late(200_000)
    return {
        "four": (shuffled(four), Traffic(1000), 2000, 100, 12),
        "ten": (shuffled(TEN), usual, 2000, 2000, 40),
        "many": (shuffled(np.linspace(0.005, 0.02, 200)), late(1_000_000), 40, 5, 0),
        "upworthy": (lambda run, rng: shuffled(tests[run])(run, rng), late(100_000), 400, 400, 400),
        "revenue": (baskets, usual, 600, 100, 50),
        "long": (shuffled(TEN), late(5_000_000), 100, 0, 0),
        "rise to 6%": (shuffled(TEN, [0.06, *TEN[1:]]), usual, 150, 20, 0),
        "rise to 7%": (shuffled(TEN, [0.07, *TEN[1:]]), usual, 150, 20, 0),
        "rise to 10%": (shuffled(TEN, [0.1, *TEN[1:]]), usual, 150, 20, 0),
        "rise to 90%": (shuffled(four, [0.9, *four[1:]]), usual, 60, 20, 0),
        "late rise": (shuffled(TEN, [0.1, *TEN[1:]]), late(1_000_000), 100, 20, 0),
        "revenue rise": (baskets_that_rise, usual, 150, 20, 0),
        "fall": (shuffled(TEN, [*TEN[:-1], 0.01]), usual, 60, 20, 0),
        "a fifth shown": (shuffled(TEN), Traffic(200_000, 500, 2000, 0.2, selectors=2), 100, 0, 0),
    }


def one_run(player, make, traffic, run):
    """The regret, and whether the last hundredth of the run mostly missed the best arm."""
    from upperhand.policies import Rules
    from upperhand.simulation import simulate

    world = make(run, np.random.default_rng([SEED, run]))
    high = 1.0 if world.amounts is None else LARGEST_AMOUNT
    if player in PEERS:
        return play(PEERS[player], world, traffic, high, SEED + run), np.nan
    result = simulate(world, Rules(player, high=high), traffic, seed=SEED + run)
    rates = world.rates if world.later_rates is None else world.later_rates
    second, best = np.sort(rates * world.sizes.mean(axis=1))[-2:]
    at_the_end = np.diff(result.regret_so_far[0])[-1] / np.diff(result.pulls_so_far[0])[-1]
    return result.regret[0], at_the_end > (best - second) / 2


def row(player, results, ours, paired, seconds):
    from upperhand.simulation import standard_error

    regret, stuck = np.array(results).T
    if paired:  # each run has a world of its own, so compare on the same ones
        ours, theirs = ours[: len(regret)], regret[: len(ours)]
        ratio = ours.mean() / theirs.mean()
        error = standard_error(ours - ratio * theirs) / theirs.mean()
    else:
        ratio = ours.mean() / regret.mean()
        error = np.hypot(standard_error(ours), ratio * standard_error(regret)) / regret.mean()
    tail = np.sort(regret)[-max(len(regret) // 20, 1) :].mean()
    return (
        f"  {player:18} {len(regret):5} {regret.mean():10,.1f} ± {standard_error(regret):<8,.1f}"
        f"{ratio:5.2f} ± {error:.2f} {tail:11,.0f} {stuck.sum():10.0f} {seconds:6.0f}"
    )


def switch_off_drift():
    # The constants are compiled in, so this must not share the product's cache.
    from upperhand.policies import bounding, drift

    bounding.BAR_ODDS, drift.STANDARD_ERRORS = 1e12, 1e12


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--world", action="append", help="default: all")
    parser.add_argument("--player", action="append", help="a policy or a peer; default: all")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the runs")
    parser.add_argument("--no-drift", action="store_true", help="ucb without its watch for drift")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        if options.no_drift:
            os.environ["NUMBA_CACHE_DIR"] = cache
            switch_off_drift()
        compare(options)


def compare(options):
    print(f"  {'':18}  runs     regret             ucb / this    worst 5%  end wrong  CPU s")
    for name, (make, traffic, ucb_runs, own_runs, peer_runs) in worlds(options.data).items():
        if options.world and name not in options.world:
            continue
        print(name, flush=True)
        runs = {"ucb": ucb_runs, "thompson": own_runs, "ucb1": min(own_runs, 50)}
        runs |= {peer: peer_runs * PEER_SHARE[peer] for peer in PEERS}
        if name == "revenue":
            del runs["River Thompson"], runs["River BayesUCB"]  # they take clicks only
            runs |= {"MABWiser greedy": 150, "MABWiser UCB1": 600}  # the closest rivals
        for player, count in runs.items():
            if count and player in ["ucb", *(options.player or runs)]:
                start, count = time.process_time(), max(round(count * options.scale), 2)
                results = [one_run(player, make, traffic, run) for run in range(count)]
                if player == "ucb":
                    ours = np.array(results)[:, 0]
                seconds = time.process_time() - start
                paired = name in ("upworthy", "revenue", "revenue rise")
                print(row(player, results, ours, paired, seconds), flush=True)


if __name__ == "__main__":
    main()
