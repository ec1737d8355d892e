"""The default policy: the highest upper confidence bound, spread over the decisions under way."""

import math
from typing import NamedTuple

import numpy as np

from upperhand.policies.compiled import kernel, step
from upperhand.policies.inputs import Flags, Floats, Ints, Rules, Statistics
from upperhand.policies.menus import Menus, candidates, settle
from upperhand.policies.tally import EXPECTED, EXPOSURE, REWARD, tally

# Arms share a request while their bounds would cross within this much growth of their evidence.
LOOK_AHEAD = 0.02


class Bounds(NamedTuple):
    """Each arm's worth, as `unit_reward` times the reward scaled to [0, 1]."""

    mean: Floats
    upper: Floats
    weight: Floats
    """The exposure behind the bound, the prior's and that of selections under way included."""
    answer_rate: float
    """The exposure that one more selection adds."""


def bounds(rules: Rules, statistics: Statistics, decisions: float) -> Bounds:
    table, dispersion, answer_rate = tally(rules, statistics)
    out = np.empty((3, len(statistics.in_play)))
    _bound(
        table, statistics.unit_reward, statistics.in_play, dispersion, decisions * answer_rate, out
    )
    return Bounds(out[0], out[1], out[2], answer_rate)


def shares(
    rules: Rules, statistics: Statistics, decisions: float, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    mean, upper, weight, answer_rate = bounds(rules, statistics, decisions)
    arms, weights = np.empty(len(mean), np.int32), np.empty(len(mean))
    count = _fill(mean, upper, weight, statistics.in_play, decisions * answer_rate, arms, weights)
    return arms[:count], weights[:count]


def pick(
    rules: Rules, statistics: Statistics, menus: Menus, crowd: float, rng: np.random.Generator
) -> None:
    mean, upper, weight, answer_rate = bounds(rules, statistics, len(menus.arm) * crowd)
    pool = statistics.in_play.nonzero()[0].astype(np.int32)
    scratch = np.empty(len(pool) + 1, np.int32), np.empty(len(pool))
    _pick(*menus, mean, upper, weight, crowd * answer_rate, pool, *scratch)


@kernel
def _bound(
    table: Floats, unit: Floats, in_play: Flags, dispersion: float, coming: float, out: Floats
) -> None:
    pooled, best, arms = 0.5, 1.0, 0
    for _ in range(4):
        prior = 3.0 * dispersion / best
        rates, weights, best, arms = 0.5e-3, 1e-3, 1e-9, 0
        for arm in range(len(unit)):
            rates += table[REWARD, arm] / (table[EXPOSURE, arm] + prior)
            weights += table[EXPOSURE, arm] / (table[EXPOSURE, arm] + prior)
        pooled = min(rates / weights, 0.999)
        for arm in range(len(unit)):
            best = max(best, (table[REWARD, arm] + prior * pooled) / (table[EXPOSURE, arm] + prior))
    total = coming
    for arm in range(len(unit)):
        arms += in_play[arm]
        total += in_play[arm] * (table[EXPECTED, arm] + prior)
    for arm in range(len(unit)):
        mean = min((table[REWARD, arm] + prior * pooled) / (table[EXPOSURE, arm] + prior), 0.999999)
        weight = table[EXPECTED, arm] + prior
        reach = 2.0 * dispersion * math.log(1.0 + total / (arms * weight)) / weight
        a, b = 1.0 + reach * 4.0 / 9.0, reach * (1.0 - 2.0 * mean) / 3.0
        width = (b + math.sqrt(b * b + a * reach * mean * (1.0 - mean))) / a
        out[0, arm], out[1, arm], out[2, arm] = unit[arm] * mean, unit[arm] * (mean + width), weight


@kernel
def _fill(
    mean: Floats,
    upper: Floats,
    weight: Floats,
    in_play: Flags,
    coming: float,
    arms: Ints,
    out: Floats,
) -> int:
    low = -1.0
    high = 0.0
    for arm in range(len(mean)):
        if in_play[arm]:
            width = upper[arm] - mean[arm]
            low = max(
                low, mean[arm] + width / math.sqrt(1.0 + max(LOOK_AHEAD, coming / weight[arm]))
            )
            high = max(high, mean[arm] + width / math.sqrt(1.0 + LOOK_AHEAD))
    count = 0
    for arm in range(len(mean)):
        if in_play[arm] and upper[arm] >= low:
            arms[count] = arm
            count += 1
    for _ in range(20):
        level, total = (low + high) / 2, 1e-300
        for at in range(count):
            arm = arms[at]
            ratio = max(upper[arm] - mean[arm], 1e-150) / max(level - mean[arm], 1e-150)
            out[at] = weight[arm] * max(ratio * ratio - 1.0, 1e-300)
            total += out[at]
        low, high = (level, high) if total > coming else (low, level)
    return count


@step
def weigh(arms: Ints, count: int, mean: Floats, upper: Floats, weight: Floats, out: Floats) -> None:
    """Weights for one request: what each arm would take before its bound fell to a common level."""
    level = -1.0
    for at in range(count):
        arm = arms[at]
        level = max(level, upper[arm] - LOOK_AHEAD / 2 * (upper[arm] - mean[arm]))
    for at in range(count):
        arm = arms[at]
        out[at] = 0.0
        if upper[arm] >= level:
            out[at] = (
                weight[arm] * (upper[arm] - level + 1e-300) / (upper[arm] - mean[arm] + 1e-300)
            )


@step
def narrow(arm: int, exposure: float, mean: Floats, upper: Floats, weight: Floats) -> None:
    """Lowers an arm's bound for a selection whose answer is still to come."""
    kept = math.sqrt(weight[arm] / (weight[arm] + exposure))
    upper[arm] = mean[arm] + (upper[arm] - mean[arm]) * kept
    weight[arm] += exposure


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
    mean: Floats,
    upper: Floats,
    weight: Floats,
    exposure: float,
    pool: Ints,
    arms: Ints,
    weights: Floats,
) -> None:
    for row in range(len(arm)):
        if is_open[row]:
            count = candidates(row, offsets, listed, only, marks, pool, arms)
            weigh(arms, count, mean, upper, weight, weights)
            arm[row], chance = settle(arms, weights, count, luck[row], arm[row])
            propensity[row] += (1.0 - floor) * chance
            narrow(arm[row], exposure, mean, upper, weight)
