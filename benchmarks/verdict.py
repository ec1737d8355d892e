"""How often the verdict misleads somebody who looks at it 50 times while `ucb` runs.

DATA holds upworthy/packages.csv, as for regret.py.
"""

import argparse
from pathlib import Path

import numpy as np
from regret_worlds import headline_rates

from upperhand.evaluation.comparison import Estimate
from upperhand.evaluation.verdict import TOLERANCE, Standing, verdict_of
from upperhand.policies import Batch, Counter, Evidence, Rules, Statistics, choose, summarise

LOOKS, PULLS_A_LOOK = 50, 2000
RULES = Rules("ucb", pull_at_selection=True)
COUNTED = [Counter.SELECTIONS, Counter.SHOWN, Counter.PULLS, Counter.OBSERVED, Counter.EXPOSURE]


def verdicts(rates, rng):
    """One for each look. An arm's name is its number."""
    arms = len(rates)
    totals = np.zeros((arms, len(Counter)))
    statistics = Statistics(totals, Evidence(), np.ones(arms), np.ones(arms, bool))
    for look in range(1, LOOKS + 1):
        pulls = np.bincount(choose(RULES, statistics, Batch(PULLS_A_LOOK), rng).arm, minlength=arms)
        clicks, now = rng.binomial(pulls, rates), np.full(arms, look * 60_000.0)
        totals[:, COUNTED] += pulls[:, None]
        totals[:, [Counter.REWARD_SUM, Counter.REWARD_SQUARES]] += clicks[:, None]
        statistics.evidence.add(np.c_[range(arms), now, 0 * now, pulls, pulls, clicks, clicks])
        statistics.evidence.review(RULES, totals, look * 60_000)
        known = summarise(RULES, statistics)
        means = map(Estimate, known.mean, known.low, known.high)
        columns = totals[:, Counter.PULLS], means, known.probability_best
        standings = [
            Standing(str(arm), "in_play", count, None, count, 0.0, mean, chance)
            for arm, (count, mean, chance) in enumerate(zip(*columns, strict=True))
        ]
        yield verdict_of(standings, 0.0, 1.0, TOLERANCE)


def play(rates, rng):
    seen = list(verdicts(rates, rng))

    def is_best(verdict):
        return (rates >= rates[int(verdict.leader)]).sum() == 1

    go = next((at for at, v in enumerate(seen) if v.state != "too early"), None)
    return (
        any(v.state == "winner" for v in seen),
        any(v.state == "winner" and not is_best(v) for v in seen),
        any(v.arms[0].probability_best >= 0.95 and not is_best(v) for v in seen),
        go is not None,
        go is not None and rates[int(seen[go].leader)] < (1 - TOLERANCE) * rates.max(),
        *_forecast(seen, go),
    )


def _forecast(seen, go):
    """For the fifth look: whether its forecast ends within the run, and the wait was as long."""
    go = LOOKS if go is None else go
    until = 4 + (seen[4].more_trials or np.inf) / PULLS_A_LOOK
    fits = go > 4 and until < LOOKS
    return fits, fits and go >= until


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=300)
    arguments = parser.parse_args()
    headlines = headline_rates(arguments.data)
    worlds = {
        "2 equal arms at 5%": lambda _: [0.05] * 2,
        "5 equal arms at 5%": lambda _: [0.05] * 5,
        "5% against 4.7%": lambda _: [0.05, 0.047],
        "5% against 4%": lambda _: [0.05, 0.04],
        "Upworthy headline tests": headlines.__getitem__,
    }
    for name, rates in worlds.items():
        rng = np.random.default_rng(0)
        runs = [play(np.array(rates(run)), rng) for run in range(arguments.runs)]
        named, wrong, naive, go, costly, fits, kept = np.sum(runs, axis=0)
        print(
            f"{name}, of {len(runs)} runs: a winner in {named}, a false one in {wrong} "
            f"(by a 95% chance of being best: {naive}); advice to conclude in {go}, first given "
            f"for an arm over 5% below the best in {costly}; {kept} of {fits} waits took at least "
            "as long as forecast",
            flush=True,
        )


if __name__ == "__main__":
    main()
