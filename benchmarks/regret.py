"""Regret of the default policy, beside plain Thompson sampling, the other policies and libraries.

uv run --with mabwiser --with river --with vowpalwabbit python -m benchmarks.regret DATA

DATA holds upworthy/packages.csv, with test_id, impressions, clicks and suspect for each headline.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from benchmarks.regret_peers import PEERS, play
from benchmarks.regret_worlds import LARGEST_AMOUNT, SEED, worlds
from upperhand.policies import POLICIES, Rules
from upperhand.simulation import simulate, standard_error


def one_run(player, setup, run):
    """The regret, and whether the last hundredth of the run mostly missed the best arm."""
    world, traffic = setup.world(run), setup.traffic
    high = 1.0 if world.amounts is None else LARGEST_AMOUNT
    if player in POLICIES:
        curve = simulate(world, Rules(player, high=high), traffic, seed=SEED + run).regret_so_far[0]
    else:
        curve = play(PEERS[player], world, traffic, high, SEED + run).cumsum()
    last = traffic.decisions - 1
    worth = world.rates_at(last, traffic.decisions) * world.sizes.mean(axis=1)
    second, best = np.sort(worth[world.in_play_at(last)])[-2:]
    at_the_end = (curve[-1] - curve[-1 - len(curve) // 100]) / (traffic.pulls / 100)
    return curve[-1], at_the_end > (best - second) / 2


def row(player, regret, wrong, first):
    """Runs with one number have the same world, so the ratio's error is that of pairs."""
    ratio = first.mean() / regret.mean()
    error = standard_error(first - ratio * regret) / regret.mean()
    tail = np.sort(regret)[-max(len(regret) // 20, 1) :].mean()
    return (
        f"  {player:22} {len(regret):5} {regret.mean():10,.1f} ± {standard_error(regret):<8,.1f}"
        f"{ratio:5.2f} ± {error:.2f} {tail:11,.0f} {wrong.sum():10.0f}"
    )


def compare(options):
    print(f"  {'':22}  runs     regret           first / this    worst 5%  end wrong  CPU s")
    for name, setup in worlds(options.data).items():
        if options.world and name not in options.world:
            continue
        print(name, flush=True)
        first, runs = None, range(max(round(setup.runs * options.scale), 2))
        for player in options.player or ["ucb", "plain Thompson"]:
            if player in PEERS and setup.traffic.show_rate < 1:
                continue
            start = time.process_time()
            regret, wrong = np.transpose([one_run(player, setup, run) for run in runs])
            first = regret if first is None else first
            print(
                row(player, regret, wrong, first), f"{time.process_time() - start:6.0f}", flush=True
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--world", action="append", help="default: all")
    parser.add_argument(
        "--player", action="append", choices=[*POLICIES, *PEERS], help="default: ucb and Thompson"
    )
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the runs")
    compare(parser.parse_args())


if __name__ == "__main__":
    main()
