"""UCB1 as published: the highest mean + sqrt(2 ln N / n), and untried arms first.

Auer, Cesa-Bianchi and Fischer, "Finite-time Analysis of the Multiarmed Bandit Problem", 2002.
"""

import math

import numpy as np

from upperhand.policies.compiled import kernel, step
from upperhand.policies.inputs import Flags, Floats, Ints, Rules, Statistics
from upperhand.policies.menus import Menus, candidates, settle
from upperhand.policies.tally import EXPOSURE, REWARD, TRIES, tally

UNTRIED = 1e100


def shares(
    rules: Rules, statistics: Statistics, decisions: float, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    table = _worth(rules, statistics)
    arms = statistics.in_play.nonzero()[0]
    arms = arms[np.lexsort(table[:, arms])].astype(np.int32)
    counts = np.zeros(len(arms))
    _play(
        table[:, arms].copy(),
        table[TRIES].sum(),
        round(decisions),
        _observed_at_once(rules),
        counts,
    )
    return arms, counts


def pick(
    rules: Rules, statistics: Statistics, menus: Menus, crowd: float, rng: np.random.Generator
) -> None:
    pick_by(_worth(rules, statistics), statistics, menus, crowd, _observed_at_once(rules))


def pick_by(
    table: Floats, statistics: Statistics, menus: Menus, crowd: float, observed: float
) -> None:
    pool = statistics.in_play.nonzero()[0].astype(np.int32)
    scratch = np.empty(len(pool) + 1, np.int32), np.empty(len(pool))
    _pick(*menus, table, table[TRIES].sum(), crowd, observed, pool, *scratch)


def _worth(rules: Rules, statistics: Statistics) -> Floats:
    table = tally(rules, statistics).table[:3]
    table[REWARD] *= statistics.unit_reward
    return table


def _observed_at_once(rules: Rules) -> float:
    return float(rules.pull_at_selection and rules.silence_is_zero)


@step
def _index(table: Floats, arm: int, total: float) -> float:
    if table[TRIES, arm] <= 0.0:
        return UNTRIED
    mean = table[REWARD, arm] / max(table[EXPOSURE, arm], 1e-9)
    return mean + math.sqrt(2.0 * math.log(max(total, 2.0)) / table[TRIES, arm])


@kernel
def _play(table: Floats, total: float, decisions: int, observed: float, counts: Floats) -> None:
    before = table.copy()
    for turn in range(decisions):
        best, highest = 0, -1.0
        for arm in range(len(counts)):
            index = _index(table, arm, total + turn)
            if index > highest:
                best, highest = arm, index
        counts[best] += 1.0
        table[TRIES, best] += 1.0
        table[EXPOSURE, best] += observed
    first = 0
    for arm in range(1, len(counts) + 1):
        same = arm < len(counts)
        for row in range(3):
            same = same and before[row, arm] == before[row, first]
        if not same:
            counts[first:arm] = counts[first:arm].sum() / (arm - first)
            first = arm


@kernel
def _pick(
    offsets: Ints,
    listed: Ints,
    only: Flags,
    is_open: Flags,
    luck: Floats,
    arm: Ints,
    propensity: Floats,
    floor: float,
    marks: Ints,
    table: Floats,
    total: float,
    crowd: float,
    observed: float,
    pool: Ints,
    arms: Ints,
    weights: Floats,
) -> None:
    for row in range(len(arm)):
        if is_open[row]:
            count = candidates(row, offsets, listed, only, marks, pool, arms)
            highest = -1.0
            for at in range(count):
                weights[at] = _index(table, arms[at], total)
                highest = max(highest, weights[at])
            for at in range(count):
                weights[at] = weights[at] == highest
            arm[row], chance = settle(arms, weights, count, luck[row], arm[row])
            propensity[row] += (1.0 - floor) * chance
        if arm[row] >= 0:
            table[TRIES, arm[row]] += crowd
            table[EXPOSURE, arm[row]] += crowd * observed
            total += crowd
