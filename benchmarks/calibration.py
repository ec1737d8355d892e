"""How often the intervals hold, and a wrong arm is called the best, under a daily cycle.

uv run python -m benchmarks.calibration [RUNS [POLICY...]]

Three to six arms have rates of 3 to 5%, which rise and fall by half each day. All but two join at
random times. A day has 20,000 decisions, clicks take an hour, and a run lasts three to six days.
"""

import sys

import numpy as np

from upperhand.evaluation.comparison import against
from upperhand.policies import Rules, summarise
from upperhand.simulation import Traffic, World, run_once, standard_error

DAY = 20_000


def one_run(policy, rng):
    """The shares of intervals that hold against the leader and alone, and whether it was wrong."""
    arms, pulls = rng.integers(3, 7), 500 * int(rng.integers(120, 241))
    rates, joins = rng.uniform(0.03, 0.05, arms), rng.uniform(0, 0.8 * pulls, arms)
    joins[:2] = 0
    world = World(rates, joins=joins, cycle=0.5, cycle_length=DAY)
    traffic = Traffic(pulls, 500, DAY / 24, per_second=DAY / 86_400)
    summary = summarise(Rules(policy), run_once(world, Rules(policy), traffic, rng)[1])

    leader = summary.probability_best.argmax()
    _, low, high = against(leader, summary, np.ones(arms))
    average = np.mean([world.rates_at(now, pulls) for now in range(250, pulls, 500)], axis=0)
    gaps = average - average[leader]
    return (
        np.delete((low <= gaps) & (gaps <= high), leader).mean(),
        ((summary.low <= average) & (average <= summary.high)).mean(),
        summary.probability_best[leader] >= 0.95 and leader != rates.argmax(),
        summary.probability_best[leader] >= 0.95,
    )


def main():
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 300
    names = "holds against the leader", "holds for the mean", "wrong arm 95% best", "any 95% best"
    for policy in sys.argv[2:] or ["ucb"]:
        results = [one_run(policy, np.random.default_rng([1_000_000, run])) for run in range(runs)]
        for name, values in zip(names, np.transpose(results), strict=True):
            print(
                f"{policy:9} {name:26} {values.mean():6.1%} ± {standard_error(values):.1%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
