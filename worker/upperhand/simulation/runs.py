"""Plays the service's own policy code against a world whose truth is known."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from upperhand.policies import Batch, Counter, Evidence, Rules, Statistics, choose
from upperhand.policies.compiled import kernel
from upperhand.policies.inputs import Floats, Ints
from upperhand.policies.memory import (
    EXPOSURE,
    OBSERVED,
    PULLS,
    REWARD_SQUARES,
    REWARD_SUM,
    SELECTIONS,
    SHOWN,
)

CURVE_POINTS = 100


@dataclass(frozen=True)
class World:
    rates: Floats
    """Each arm's chance that a pull converts."""
    later_rates: Floats | None = None
    """The rates of the second half, if they change."""
    amounts: Floats | None = None
    """Equally likely sizes of a conversion, a row for each arm. None: a conversion is a click."""

    @property
    def sizes(self) -> Floats:
        return np.ones((len(self.rates), 1)) if self.amounts is None else self.amounts


@dataclass(frozen=True)
class Traffic:
    pulls: int
    """Expected: there are `pulls / show_rate` decisions."""
    batch: int = 1
    """The decisions that a selector makes at once."""
    delay: float = 0.0
    """The mean of a reward's exponential delay, in decisions."""
    show_rate: float = 1.0
    selectors: int = 1
    """Each makes one batch on the same statistics before any sees the others' work."""
    per_second: float = 1000.0
    """Decisions a second. It sets how often `review` runs, and what a half-life spans."""

    @property
    def decisions(self) -> int:
        return round(self.pulls / self.show_rate)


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
    progress: Callable[[int], object] = lambda decisions: None,
) -> Runs:
    """Run i is the same whatever the number of runs. `progress` is told of decisions just made."""
    rules = replace(rules, pull_at_selection=traffic.show_rate == 1.0)
    played = [
        _run(world, rules, traffic, np.random.default_rng([seed, run]), progress)
        for run in range(runs)
    ]
    return Runs(*(np.array(part) for part in zip(*played, strict=True)))


def _run(
    world: World,
    rules: Rules,
    traffic: Traffic,
    rng: np.random.Generator,
    progress: Callable[[int], object],
) -> tuple[Floats, ...]:
    arms, decisions, sizes = len(world.rates), traffic.decisions, world.sizes
    totals, evidence = np.zeros((arms, len(Counter))), Evidence()
    statistics = Statistics(totals, evidence, np.ones(arms), np.ones(arms, np.bool_))
    earned, curve = np.zeros((2, arms)), np.zeros((2, min(CURVE_POINTS, decisions)))
    later = world.rates if world.later_rates is None else world.later_rates
    rates = np.array([world.rates, later], np.float64)
    worth = rates * sizes.mean(axis=1)
    gaps = worth.max(axis=1, keepdims=True) - worth
    setting = (decisions, float(traffic.delay), float(traffic.show_rate))
    at_once = traffic.batch * traffic.selectors
    late, late_count = np.empty((0, 2)), 0
    batch = Batch(traffic.batch, float(traffic.selectors))
    _seed(int(rng.integers(2**32)))

    evidence.catch_up(totals, 1)
    reviewed = told = 0
    for done in range(0, decisions, at_once):
        if done - reviewed >= traffic.per_second:
            evidence.review(rules, totals, 1 + round(1000 * done / traffic.per_second))
            reviewed = done
        if done - told >= 1000:
            progress(done - told)
            told = done
        batch.size = min(traffic.batch, decisions - done)
        chosen = choose(rules, statistics, batch, rng).arm
        if traffic.selectors > 1:
            others = range(done + batch.size, min(done + at_once, decisions), batch.size)
            chosen = np.concatenate(
                [chosen, *(choose(rules, statistics, batch, rng).arm for _ in others)]
            )[: decisions - done]
        if late_count + len(chosen) > len(late):
            late = np.resize(late, (2 * (late_count + len(chosen)), 2))
        late_count = _respond(
            chosen, done, setting, rates, gaps, sizes, late, late_count, totals, earned, curve
        )
    progress(decisions - told)
    return totals[:, PULLS], earned[0], earned[1], curve[0].cumsum(), curve[1].cumsum()


@kernel
def _seed(seed: int) -> None:
    # Numba's own generator: handing it numpy's would cost more than a small batch does.
    np.random.seed(seed)


@kernel
def _respond(
    chosen: Ints,
    done: int,
    setting: tuple[int, float, float],
    rates: Floats,
    gaps: Floats,
    sizes: Floats,
    late: Floats,
    late_count: int,
    totals: Floats,
    earned: Floats,
    curve: Floats,
) -> int:
    """Counts a batch as the ledger would. `late` holds the arm and size of rewards on their way."""
    decisions, delay, show_rate = setting
    # Exponential delays have no memory, so it is enough to skip from one arrival to the next.
    at = late_count
    while True:
        at -= 1 + int(min(-math.log(1.0 - np.random.random()) * delay / len(chosen), at))
        if at < 0:
            break
        totals[int(late[at, 0]), REWARD_SUM] += late[at, 1]
        totals[int(late[at, 0]), REWARD_SQUARES] += late[at, 1] ** 2
        late_count -= 1
        late[at, 0], late[at, 1] = late[late_count, 0], late[late_count, 1]

    points_a_decision = curve.shape[1] / decisions
    for at in range(len(chosen)):
        arm, half, luck = chosen[at], int(2 * (done + at) >= decisions), np.random.random()
        totals[arm, SELECTIONS] += 1.0
        if luck >= show_rate:
            continue
        for counter in SHOWN, PULLS, OBSERVED, EXPOSURE:
            totals[arm, counter] += 1.0
        point = int((done + at + 0.5) * points_a_decision)
        curve[0, point] += 1.0
        curve[1, point] += gaps[half, arm]
        if luck >= show_rate * rates[half, arm]:
            continue
        size = sizes[arm, int(np.random.random() * sizes.shape[1])]
        earned[0, arm] += 1.0
        earned[1, arm] += size
        if -math.log(1.0 - np.random.random()) * delay < len(chosen) - at:
            totals[arm, REWARD_SUM] += size
            totals[arm, REWARD_SQUARES] += size * size
        else:
            late[late_count, 0], late[late_count, 1] = arm, size
            late_count += 1
    return late_count
