"""How often `conclude_within` names a wrong winner when it looks after every batch, and how soon.

Run it with `python -m benchmarks.stopping`. It plays the real policy, with no servers.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.many_experiments import headline_tests
from tests.policies.experiment import Experiment
from upperhand.evaluation.stopping import renewed
from upperhand.ledger.counters.roster import FLOOR_TO_CONCLUDE
from upperhand.policies import Counter

TOLERANCE = 0.05
WINDOW = 6000  # ms; a batch takes a second
# In the first two every other arm is only just too poor, which is the hardest case there is.
WORLDS = {
    "2 arms, 5.1% apart": ([0.1, 0.0949], 0),
    "5 arms, 5.1% apart": ([0.1, *[0.0949] * 4], 0),
    "3 arms, 10% apart, late clicks": ([0.1, 0.09, 0.09], 5),
    "2 equal arms": ([0.1, 0.1], 0),
    "10% and 5%": ([0.1, 0.05], 0),
    "30%, 10% and 5%": ([0.3, 0.1, 0.05], 0),
}


def play(rates, delay, policy, most, seed):
    """Returns the winner or None, and the pulls taken. Clicks come `delay` batches late."""
    experiment = Experiment(len(rates), policy, seed, floor=FLOOR_TO_CONCLUDE)
    pulls, on_their_way, claim, started = 0, [], None, experiment.now
    while pulls < most:
        size = max(100, pulls // 20)
        drawn = experiment.choose(min(size, 2000)).arm
        shown = experiment.rng.multinomial(size, experiment.count(drawn) / len(drawn))
        if size <= 2000:
            shown = experiment.count(drawn)
        experiment.totals[:, : Counter.OBSERVED] += shown[:, None]
        experiment.observe(shown, 0 * shown)
        on_their_way.append((experiment.now, experiment.rng.binomial(shown, rates)))
        if len(on_their_way) > delay:
            opened, clicks = on_their_way.pop(0)
            experiment.observe(0 * clicks, clicks, opened=opened)
        pulls += size
        claim = renewed(claim, experiment.wait().statistics, TOLERANCE, experiment.now)
        if claim and claim.has_held(experiment.now, started, WINDOW):
            return claim.arm, pulls
    return None, pulls


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--pulls", type=int, default=1_000_000, help="of a run, at most")
    parser.add_argument("--policy", default="ucb")
    parser.add_argument("--packages", type=Path, help="play Upworthy's tests from this file")
    options = parser.parse_args()
    print("| World | Concluded | With a wrong winner | Median pulls |\n|---|--:|--:|--:|")
    worlds = {name: ([rates] * options.runs, delay) for name, (rates, delay) in WORLDS.items()}
    if options.packages:
        tests = headline_tests(options.packages, options.runs, np.random.default_rng(0))
        worlds = {"Upworthy": (list(tests.values()), 0)}
    for name, (runs, delay) in worlds.items():
        ended, wrong = [], 0
        for seed, rates in enumerate(runs):
            winner, pulls = play(rates, delay, options.policy, options.pulls, seed)
            if winner is not None:
                ended.append(pulls)
                wrong += rates[winner] < (1 - TOLERANCE) * max(rates)
        median = f"{np.median(ended):,.0f}" if ended else "-"
        print(f"| {name} | {len(ended)} of {len(runs)} | {wrong} | {median} |", flush=True)


if __name__ == "__main__":
    main()
