"""UCB1 as published: the highest mean + sqrt(2 ln N / n), and untried arms first.

A batch is played out one decision at a time, and n counts selections, answered or not.
Auer, Cesa-Bianchi and Fischer, "Finite-time Analysis of the Multiarmed Bandit Problem", 2002.
"""

import math

import numpy as np

from upperhand.policies.inputs import Curves, Floats, Ints, Rules, Statistics
from upperhand.policies.menus import Menus, candidates, scratch, settle, shortlist
from upperhand.policies.tally import EXPOSURE, REWARD, TRIES, tally
from upperhand.runtime.compiled import kernel, step

UNTRIED = 1e100
FEW_ARMS = 64
FEWEST_TRIES = 1e-4  # stands for none in a curve, which must be finite


def shares(
    rules: Rules, statistics: Statistics, decisions: float, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    table, turns = _worth(rules, statistics), round(decisions)
    total = table[TRIES].sum()
    arms = statistics.in_play.nonzero()[0]
    if len(arms) > max(turns, FEW_ARMS):
        # One of the top `turns` arms is always left unplayed, and none below it can be chosen.
        least = np.partition(_indices(table, total)[arms], -turns)[-turns]
        arms = arms[_indices(table, total + turns)[arms] >= least]
    arms = arms[np.lexsort(table.take(arms, axis=1))]
    counts = np.zeros(len(arms))
    room = np.empty((2, len(arms)), np.int32)
    _play(table.take(arms, axis=1), total, turns, _observed_at_once(rules), room, counts)
    return arms.astype(np.int32), counts


def pick(
    rules: Rules, statistics: Statistics, menus: Menus, crowd: float, rng: np.random.Generator
) -> None:
    pick_by(_worth(rules, statistics), statistics, menus, crowd, _observed_at_once(rules))


def scores(
    rules: Rules,
    statistics: Statistics,
    arms: Ints,
    decisions: float,
    bias: Floats,
    rng: np.random.Generator,
) -> Curves:
    table = _worth(rules, statistics)
    mean, tries = table[REWARD] / np.maximum(table[EXPOSURE], 1e-9), table[TRIES] + FEWEST_TRIES
    width = np.sqrt(2.0 * math.log(max(tries.sum(), 2.0)) / tries)
    return Curves(mean, mean + width, tries, np.ones(len(bias)))


def pick_by(
    table: Floats, statistics: Statistics, menus: Menus, crowd: float, observed: float
) -> None:
    """Each selection adds `crowd` tries to the table, and `observed` times as much exposure."""
    total, size = table[TRIES].sum(), len(menus.arm)
    pool = shortlist(menus, statistics.in_play, _indices(table, total + size), 2 * size + 256)
    _pick(menus, table, total, crowd, observed, pool, *scratch(menus))


def _worth(rules: Rules, statistics: Statistics) -> Floats:
    table = tally(rules, statistics, lifetime=True).table[: REWARD + 1]
    table[REWARD] *= statistics.unit_reward
    return table


def _observed_at_once(rules: Rules) -> float:
    return float(rules.pull_at_selection and rules.silence_is_zero)


@step
def _index(table: Floats, arm: int, log_total: float) -> float:
    if table[TRIES, arm] <= 0.0:
        return UNTRIED
    mean: float = table[REWARD, arm] / max(table[EXPOSURE, arm], 1e-9)
    return mean + math.sqrt(2.0 * log_total / table[TRIES, arm])


@step
def _log(total: float) -> float:
    # Before the second try at most one arm has been tried, so the value decides nothing.
    return math.log(max(total, 2.0))


@kernel
def _indices(table: Floats, total: float) -> Floats:
    indices, log_total = np.empty(table.shape[1]), _log(total)
    for arm in range(len(indices)):
        indices[arm] = _index(table, arm, log_total)
    return indices


@kernel
def _play(
    table: Floats, total: float, turns: int, observed: float, room: Ints, counts: Floats
) -> None:
    """Counts each arm's turns. Equal arms, which must be adjacent, share theirs equally."""
    first_equal, in_sight = room[0], room[1]
    seen = 0
    for arm in range(len(counts)):
        equal = arm > 0
        for row in range(len(table)):
            equal = equal and table[row, arm] == table[row, arm - 1]
        first_equal[arm] = first_equal[arm - 1] if equal else arm
        in_sight[seen] = arm
        seen += not equal
    for turn in range(turns):
        best, highest, log_total = 0, -1.0, _log(total + turn)
        for at in range(seen):
            index = _index(table, in_sight[at], log_total)
            if index > highest:
                best, highest = in_sight[at], index
        if not counts[best] and best + 1 < len(counts) and first_equal[best + 1] <= best:
            in_sight[seen] = best + 1
            seen += 1
        counts[best] += 1.0
        table[TRIES, best] += 1.0
        table[EXPOSURE, best] += observed
    end, played = len(counts), 0.0
    for arm in range(len(counts) - 1, -1, -1):
        played += counts[arm]
        if first_equal[arm] == arm:
            for other in range(arm, end):
                counts[other] = played / (end - arm)
            end, played = arm, 0.0


@kernel
def _pick(
    menus: Menus,
    table: Floats,
    total: float,
    crowd: float,
    observed: float,
    pool: Ints,
    arms: Ints,
    weights: Floats,
) -> None:
    offsets, listed, only, is_open, luck, arm, propensity, floor, marks = menus
    for row in range(len(arm)):
        if is_open[row]:
            count = candidates(row, offsets, listed, only, marks, pool, arms)
            highest, log_total = -1.0, _log(total)
            for at in range(count):
                weights[at] = _index(table, arms[at], log_total)
                highest = max(highest, weights[at])
            for at in range(count):
                weights[at] = weights[at] == highest
            arm[row], chance = settle(arms, weights, count, luck[row], arm[row])
            propensity[row] += (1.0 - floor) * chance
        if arm[row] >= 0:
            table[TRIES, arm[row]] += crowd
            table[EXPOSURE, arm[row]] += crowd * observed
            total += crowd
