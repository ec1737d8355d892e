"""How often a guardrail pauses a harmless arm, and how soon it pauses a harmful one.

The metric's evidence is the service's own, reviewed and tested after every batch.
"""

import argparse
from dataclasses import dataclass, field, replace

import numpy as np

from upperhand.config import Metric
from upperhand.evaluation.guardrails import find_harm
from upperhand.policies import Batch, Counter, Evidence, Rules, Statistics, choose

BATCH, BATCH_MS = 1000, 60_000
DAY = 20  # batches
WITHIN = 20_000
UNSUBSCRIBE = Metric(better="lower", tolerance=0.2)


@dataclass(frozen=True)
class World:
    """Arm 0 is the one to watch. With `clicks`, `ucb` shares out the traffic by them."""

    rates: tuple[float, ...]
    metric: Metric = field(default=UNSUBSCRIBE)
    clicks: tuple[float, ...] | None = None
    cycle: float = 0.0
    chases_cycle: bool = False
    """Arm 0 gets nine tenths of the traffic at the top of the cycle, and a tenth at the bottom."""
    delay: float = 0.0
    """The mean, in batches."""
    amounts: bool = False
    baseline: int | None = None
    batches: int = 60
    spreads: bool = True
    """Whether the floor is raised while an arm is suspected, as the selector does."""


REVENUE = Metric(reward_type="amount", max=2000, tolerance=0)
HARD = {"cycle": 0.5, "delay": 3.0}
LEADS = World((0.02, 0.01, 0.01), clicks=(0.1, 0.05, 0.05), delay=1.0, batches=200)
HARMLESS = {
    "equal arms, ucb, cycle, late": World((0.01,) * 3, clicks=(0.06, 0.05, 0.04), **HARD),
    "at the tolerance, traffic chases the cycle, late": World(
        (0.012, 0.01), chases_cycle=True, **HARD
    ),
    "revenue, no tolerance, traffic chases the cycle, late": World(
        (0.05, 0.05), REVENUE, chases_cycle=True, amounts=True, **HARD
    ),
}
HARMFUL = {
    "doubled, even split": World((0.02, 0.01)),
    "doubled, leads under ucb, cycle, late": replace(LEADS, cycle=0.5),
    "doubled, leads under ucb, against a baseline arm": replace(LEADS, baseline=1),
    "doubled, leads under ucb, with no raised floor": replace(LEADS, spreads=False),
}


class Counted:
    """A reward's totals and evidence, with the events that are still on their way."""

    def __init__(self, rules, arms):
        self.rules, self.late = rules, np.zeros((0, 7))
        totals = np.zeros((arms, len(Counter)))
        self.statistics = Statistics(totals, Evidence(), np.ones(arms), np.ones(arms, bool))

    def add(self, now, pulls, arm, sizes, delays):
        """Rows have the columns of `Observed`. Every decision of a batch opens at `now`."""
        totals, opened = self.statistics.totals, np.zeros((len(pulls), 7))
        opened[:, 0], opened[:, 1], opened[:, 3:5] = range(len(pulls)), now, pulls[:, None]
        none = np.zeros(len(arm))
        new = np.column_stack([arm, none + now, delays, none, none, sizes, sizes**2])
        late, end = np.vstack([self.late, new]), now + BATCH_MS
        due = late[:, 1] + late[:, 2] < end
        rows, self.late = np.vstack([opened, late[due]]), late[~due]
        totals[:, : Counter.OBSERVED] += pulls[:, None]
        changes = totals[:, Counter.OBSERVED : Counter.IMPORTED_PULLS]
        np.add.at(changes, rows[:, 0].astype(int), rows[:, 3:])
        self.statistics.evidence.add(rows)
        self.statistics.evidence.review(self.rules, totals, end)


def play(world, rng, most_pulls=np.inf):
    """The arm that was paused or None, its pulls by then, and the share that was spread evenly."""
    arms, phase = len(world.rates), rng.uniform(0, 2 * np.pi)
    clicks, metric = Counted(Rules(), arms), Counted(Rules("even", high=world.metric.high), arms)
    statistics, floor, spread = metric.statistics, 0.0, 0.0
    for batch in range(world.batches):
        now, wave = (batch + 1) * BATCH_MS, np.sin(phase + 2 * np.pi * batch / DAY)
        if world.clicks:
            rules = Rules(floor=floor or None)
            chosen = choose(rules, clicks.statistics, Batch(BATCH), rng).arm
            pulls = np.bincount(chosen, minlength=arms)
            arm = np.repeat(range(arms), rng.binomial(pulls, world.clicks))
            clicks.add(now, pulls, arm, np.ones(len(arm)), np.zeros(len(arm)))
        else:
            first = 0.5 + 0.4 * wave if world.chases_cycle else 1 / arms
            pulls = rng.multinomial(BATCH, [first, *[(1 - first) / (arms - 1)] * (arms - 1)])
        rates = np.array(world.rates) * (1 + world.cycle * wave)
        arm = np.repeat(range(arms), rng.binomial(pulls, rates))
        sizes = rng.lognormal(3.5, 1, len(arm)).clip(0, 2000) if world.amounts else arm * 0.0 + 1
        metric.add(now, pulls, arm, sizes, rng.exponential(world.delay * BATCH_MS, len(arm)))

        seen = statistics.totals[:, Counter.PULLS]
        if seen[0] > most_pulls:
            break
        harm = find_harm(statistics.evidence, world.metric, statistics.in_play, world.baseline)
        floor, spread = harm.floor * world.spreads, spread + floor
        if harm.certainty.max() >= 1:
            paused = int(harm.certainty.argmax())
            return paused, seen[paused], spread / (batch + 1)
    return None, np.inf, spread / (batch + 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--world", default="", help="a part of its name")
    options = parser.parse_args()
    for name, world in (HARMLESS | HARMFUL).items():
        if options.world not in name:
            continue
        rng, most = np.random.default_rng(options.seed), WITHIN if name in HARMFUL else np.inf
        paused, pulls, spread = zip(
            *(play(world, rng, most) for _ in range(options.runs)), strict=True
        )
        harmful = paused.count(0) if name in HARMFUL else 0
        text = f"a harmless arm is paused in {1 - (paused.count(None) + harmful) / len(paused):.1%}"
        if name in HARMFUL:
            text += f", the harmful one in {harmful / len(paused):.1%}"
            text += f", after a median of {np.median(pulls):,.0f} pulls"
        if world.clicks:
            text += f"; {np.mean(spread):.0%} of the traffic is spread evenly"
        print(f"{name}: {text}", flush=True)


if __name__ == "__main__":
    main()
