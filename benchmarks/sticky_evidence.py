"""How often equal arms get a winner, when one started earlier and a third of users return often.

Users keep the arm that was drawn for them. The verdict is read after every batch.
"""

import argparse

import numpy as np

from benchmarks.guardrails import BATCH_MS, Counted
from upperhand.evaluation.comparison import Estimate
from upperhand.evaluation.verdict import TOLERANCE, Standing, verdict_of
from upperhand.policies import Batch, Counter, Rules, choose, summarise

NEW_USERS, BATCHES, SECOND_JOINS = 500, 40, 15
LOYAL, RETURNS = 1 / 3, 0.5  # the second is a loyal user's chance of a visit in each batch
RATE, LOYAL_RATE = 0.02, 0.04  # for each visit


def play(rng, rules, by_user=True):
    """Whether any verdict named a winner, and whether the older arm ended as 95% best."""
    counted, loyal, named = Counted(rules, 2), np.zeros(2, int), False
    statistics = counted.statistics
    for batch in range(BATCHES):
        statistics.in_play[1] = batch >= SECOND_JOINS
        chosen = choose(counted.rules, statistics, Batch(NEW_USERS), rng).arm
        pulls = np.bincount(chosen, minlength=2)
        is_loyal = rng.random(NEW_USERS) < LOYAL
        at_once = rng.random(NEW_USERS) < np.where(is_loyal, LOYAL_RATE, RATE)
        if by_user:
            # A user's total is held to one click, so only their first counts, whenever it comes.
            later = rng.geometric(RETURNS * LOYAL_RATE, NEW_USERS) * BATCH_MS
            arm, delays = chosen[at_once | is_loyal], (later * ~at_once)[at_once | is_loyal]
        else:
            returns = rng.binomial(loyal, RETURNS)
            loyal, pulls = loyal + np.bincount(chosen[is_loyal], minlength=2), pulls + returns
            arm = np.r_[chosen[at_once], np.repeat([0, 1], rng.binomial(returns, LOYAL_RATE))]
            delays = np.zeros(len(arm))
        counted.add((batch + 1) * BATCH_MS, pulls, arm, np.ones(len(arm)), delays)
        if batch >= SECOND_JOINS:
            summary = summarise(counted.rules, statistics)
            named |= verdict_of(standings(statistics, summary), 0, 1, TOLERANCE).state == "winner"
    return named, summary.probability_best[0] >= 0.95


def standings(statistics, summary):
    means = map(Estimate, summary.mean, summary.low, summary.high)
    counts = statistics.totals[:, [Counter.PULLS, Counter.OBSERVED, Counter.REWARD_SUM]]
    rows = zip("ab", counts, means, summary.probability_best, strict=True)
    return [Standing(arm, "in_play", *count, mean, best) for arm, count, mean, best in rows]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for policy, rules in ("ucb", Rules()), ("an even split", Rules(floor=1.0)):
        for unit, runs in ("users", options.runs), ("visits", options.runs // 5):
            rng = np.random.default_rng(options.seed)
            named, older = np.mean([play(rng, rules, unit == "users") for _ in range(runs)], axis=0)
            print(
                f"{policy}, counting {unit}, {runs} runs: {named:.1%} ever name a winner, and in "
                f"{older:.1%} the older arm ends as 95% best",
                flush=True,
            )


if __name__ == "__main__":
    main()
