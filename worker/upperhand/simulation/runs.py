"""Runs of one policy in one world: choose, let the visitors respond, judge, and review."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from upperhand.policies import (
    Batch,
    Counter,
    Evidence,
    Rules,
    Statistics,
    choose,
    choose_slates,
    placement_of,
)
from upperhand.policies.inputs import Floats, Ints
from upperhand.simulation.counting import Position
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
    position_bias: Floats
    """As it was learned by the end."""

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
    places, statistics = run_once(world, rules, traffic, np.random.default_rng(seed), progress)
    earned, curve = np.sum([p.earned for p in places], 0), np.sum([p.curve for p in places], 0)
    bias = statistics.placement.bias if statistics.placement else np.ones(1)
    return *earned, *curve.cumsum(axis=1), bias


def run_once(
    world: World,
    rules: Rules,
    traffic: Traffic,
    rng: np.random.Generator,
    progress: Progress = lambda decisions: None,
) -> tuple[list[Visitors], Statistics]:
    """What each position's visitors earned, and what the service knows at the end."""
    rules = replace(rules, pull_at_selection=traffic.show_rate == 1.0)
    arms, decisions, has_slates = (
        len(world.rates),
        traffic.decisions,
        world.position_bias is not None,
    )
    by_place = np.zeros(
        (1 if world.position_bias is None else len(world.position_bias), arms, len(Counter))
    )
    positions = [
        Position(Visitors(world, traffic, rng, place), own, rules.high)
        for place, own in enumerate(by_place)
    ]
    totals, evidence = np.zeros_like(by_place[0]), Evidence()
    statistics = Statistics(totals, evidence, np.ones(arms), world.in_play_at(0))
    statistics.placement = placement_of(by_place, totals) if has_slates else None
    batch = Batch(traffic.batch, float(traffic.selectors))

    done = reviewed = 0
    while done < decisions:
        statistics.in_play, batch.size = world.in_play_at(done), min(batch.size, decisions - done)
        batches = [_slates(rules, statistics, batch, rng) for _ in range(traffic.selectors)]
        chosen = np.concatenate(batches)[: decisions - done]
        for place, position in enumerate(positions):
            bias = statistics.placement.bias[place] if statistics.placement else 1.0
            position.show(np.ascontiguousarray(chosen[:, place]), done, bias, statistics)
        done += len(chosen)
        if done - reviewed >= traffic.per_second or done == decisions:
            evidence.review(rules, totals, round(1000 * done / traffic.per_second))
            statistics.placement = placement_of(by_place, totals) if has_slates else None
            progress(done - reviewed)
            reviewed = done
    return [position.visitors for position in positions], statistics


def _slates(rules: Rules, statistics: Statistics, batch: Batch, rng: np.random.Generator) -> Ints:
    """[requests, places], with one place in a world that has no slates."""
    if statistics.placement is None:
        return choose(rules, statistics, batch, rng).arm[:, None]
    bias = statistics.placement.bias
    counts = np.full(batch.size, len(bias), np.int32)
    return choose_slates(rules, statistics, batch, counts, bias, rng).arm
