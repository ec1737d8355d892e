"""Runs of one policy in one world: choose, let the visitors respond, judge, and review."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from upperhand.ledger.credit import credit
from upperhand.ledger.events import AMOUNTS
from upperhand.ledger.journal import ARM_CHANGE, OBSERVATION
from upperhand.ledger.judge import judge
from upperhand.policies import Batch, Counter, Evidence, Rules, Statistics, choose
from upperhand.policies.inputs import Floats
from upperhand.simulation.visitors import Visitors
from upperhand.simulation.world import Traffic, World

Progress = Callable[[int], object]
Played = tuple[Floats, ...]
"""One run's row of each field of `Runs`."""


@dataclass(frozen=True)
class Runs:
    """The first axis of each array is the run. Rewards still on their way at the end count."""

    pulls: Floats
    conversions: Floats
    rewards: Floats
    """These three have a column for each arm."""
    pulls_so_far: Floats
    regret_so_far: Floats
    """What always showing the best arm would have earned more, in expectation, along the run."""

    @classmethod
    def of(cls, played: Iterable[Played]) -> "Runs":
        return cls(*(np.array(part) for part in zip(*played, strict=True)))

    @property
    def regret(self) -> Floats:
        return self.regret_so_far[:, -1]


def standard_error(values: Floats) -> float:
    """Of the mean. It is 0 for a single value, of which nothing more can be said."""
    return float(values.std(ddof=1) / math.sqrt(len(values))) if len(values) > 1 else 0.0


def simulate(
    world: World,
    rules: Rules,
    traffic: Traffic,
    runs: int = 1,
    seed: int = 0,
    progress: Progress = lambda decisions: None,
) -> Runs:
    """Run i is the same whatever the number of runs. `progress` is told of decisions just made."""
    return Runs.of(play(world, rules, traffic, (seed, run), progress) for run in range(runs))


def play(
    world: World,
    rules: Rules,
    traffic: Traffic,
    seed: tuple[int, int],
    progress: Progress = lambda decisions: None,
) -> Played:
    visitors, _ = run_once(world, rules, traffic, np.random.default_rng(seed), progress)
    return *visitors.earned, *visitors.curve.cumsum(axis=1)


def run_once(
    world: World,
    rules: Rules,
    traffic: Traffic,
    rng: np.random.Generator,
    progress: Progress = lambda decisions: None,
) -> tuple[Visitors, Statistics]:
    """What the visitors earned, and what the service knows at the end."""
    rules = replace(rules, pull_at_selection=traffic.show_rate == 1.0)
    arms, decisions = len(world.rates), traffic.decisions
    totals, evidence = np.zeros((arms, len(Counter))), Evidence()
    statistics = Statistics(totals, evidence, np.ones(arms), world.in_play_at(0))
    visitors, batch = Visitors(world, traffic, rng), Batch(traffic.batch, float(traffic.selectors))
    scales = np.array([[AMOUNTS, rules.high]], np.float64)  # a click is an amount of 1

    done = reviewed = 0
    while done < decisions:
        statistics.in_play, batch.size = world.in_play_at(done), min(batch.size, decisions - done)
        batches = [choose(rules, statistics, batch, rng).arm for _ in range(traffic.selectors)]
        chosen = np.concatenate(batches)[: decisions - done]
        events, after, before = visitors.respond(chosen, done)
        old, new = (judge(events, starts, ends, scales) for starts, ends in (before, after))
        changes = credit(old.verdicts, new.verdicts)
        if changes.totals:
            rows = changes.totals.read(ARM_CHANGE)
            totals[rows[:, 1].astype(np.intp)] += rows[:, 2:]
        if changes.observations:
            evidence.add(changes.observations.read(OBSERVATION)[:, 1:])
        done += len(chosen)
        if done - reviewed >= traffic.per_second or done == decisions:
            evidence.review(rules, totals, round(1000 * done / traffic.per_second))
            progress(done - reviewed)
            reviewed = done
    return visitors, statistics
