"""The default policy: the highest upper bound, spread over the decisions under way."""

import math

import numpy as np

from upperhand.policies.bounding import LOOK_AHEAD, bounds
from upperhand.policies.inputs import Curves, Flags, Floats, Ints, Rules, Statistics
from upperhand.policies.menus import Menus, candidates, scratch, settle, shortlist
from upperhand.runtime.compiled import kernel, step

__all__ = ["bounds", "narrow", "pick", "scores", "shares", "weigh"]

WIDTH_AHEAD = 1.0 / math.sqrt(1.0 + LOOK_AHEAD)
# A little-known arm must be shown beside a well-known one, or a sale could pass for its merit.
# The control is the arm with the highest lower bound, and gets this many pulls for each of theirs.
CONTROL_PULLS = 1.5


def shares(
    rules: Rules, statistics: Statistics, decisions: float, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    mean, upper, weight, lower, answer_rate = bounds(rules, statistics, decisions)
    arms, weights = np.empty(len(mean), np.int32), np.empty(len(mean))
    coming = decisions * answer_rate
    count = _fill(mean, upper, weight, lower, statistics.in_play, coming, arms, weights)
    return arms[:count], weights[:count]


def pick(
    rules: Rules, statistics: Statistics, menus: Menus, crowd: float, rng: np.random.Generator
) -> None:
    decisions = len(menus.arm) * crowd
    mean, upper, weight, lower, answer_rate = bounds(rules, statistics, decisions)
    pool = shortlist(menus, statistics.in_play, upper, 32 + int(decisions) // 16)
    _pick(menus, mean, upper, weight, lower, crowd * answer_rate, pool, *scratch(menus))


def scores(
    rules: Rules,
    statistics: Statistics,
    arms: Ints,
    decisions: float,
    bias: Floats,
    rng: np.random.Generator,
) -> Curves:
    mean, upper, weight, _, pull = bounds(rules, statistics, decisions, len(bias), bias.mean())
    return Curves(mean, upper, weight, pull * bias / bias.mean(), LOOK_AHEAD)


@step
def _room(mean: float, upper: float, weight: float, level: float) -> float:
    """The exposure that brings a bound down to the level. Never quite 0, so that ties share."""
    ratio = (upper - mean) / (level - mean + 1e-150)
    return weight * max(ratio * ratio - 1.0, 1e-150)


@step
def _add_control(control: int, arms: Ints, count: int, weight: Floats, out: Floats) -> None:
    """Raises the weight at place `control` to match the arms that are known less well."""
    owed, known = 0.0, weight[arms[control]]
    for at in range(count):
        owed += out[at] * max(known - weight[arms[at]], 0.0)
    out[control] = max(out[control], CONTROL_PULLS * owed / known)


@kernel
def _fill(
    mean: Floats,
    upper: Floats,
    weight: Floats,
    lower: Floats,
    in_play: Flags,
    coming: float,
    arms: Ints,
    out: Floats,
) -> int:
    """Lowers a common level until the arms above it have room for the exposure that is coming."""
    low = high = 0.0
    control, surest = 0, -np.inf
    for arm in range(len(mean)):
        if in_play[arm]:
            width = upper[arm] - mean[arm]
            alone = min(WIDTH_AHEAD, math.sqrt(weight[arm] / (weight[arm] + coming)))
            low = max(low, mean[arm] + width * alone)
            high = max(high, mean[arm] + width * WIDTH_AHEAD)
            if lower[arm] > surest:
                control, surest = arm, lower[arm]
    arms[0], count = control, 1
    for arm in range(len(mean)):
        if in_play[arm] and upper[arm] >= low and arm != control:
            arms[count] = arm
            count += 1
    level = high
    for turn in range(20):
        total = 0.0
        for at in range(count):
            out[at] = _room(mean[arms[at]], upper[arms[at]], weight[arms[at]], level)
            total += out[at]
        if total >= coming and (turn == 0 or total < 1.01 * coming):
            break
        low, high = (level, high) if total > coming else (low, level)
        level = (low + high) / 2
    if surest > 0.0:
        _add_control(0, arms, count, weight, out)
    return count


@step
def weigh(
    arms: Ints, count: int, mean: Floats, upper: Floats, weight: Floats, lower: Floats, out: Floats
) -> None:
    """Weights for one request: what each arm would take before its bound fell to a common level."""
    level, control, surest = 0.0, 0, -np.inf
    for at in range(count):
        arm = arms[at]
        level = max(level, mean[arm] + (upper[arm] - mean[arm]) * WIDTH_AHEAD)
        if lower[arm] > surest:
            control, surest = at, lower[arm]
    for at in range(count):
        arm = arms[at]
        out[at] = _room(mean[arm], upper[arm], weight[arm], level) if upper[arm] >= level else 0.0
    if surest > 0.0:
        _add_control(control, arms, count, weight, out)


@step
def narrow(arm: int, exposure: float, mean: Floats, upper: Floats, weight: Floats) -> None:
    """Lowers an arm's bound for a selection whose answer is still to come."""
    kept = math.sqrt(weight[arm] / (weight[arm] + exposure))
    upper[arm] = mean[arm] + (upper[arm] - mean[arm]) * kept
    weight[arm] += exposure


@kernel
def _pick(
    menus: Menus,
    mean: Floats,
    upper: Floats,
    weight: Floats,
    lower: Floats,
    exposure: float,
    pool: Ints,
    arms: Ints,
    weights: Floats,
) -> None:
    offsets, listed, only, is_open, luck, arm, propensity, floor, marks = menus
    for row in range(len(arm)):
        if is_open[row]:
            count = candidates(row, offsets, listed, only, marks, pool, arms)
            weigh(arms, count, mean, upper, weight, lower, weights)
            arm[row], chance = settle(arms, weights, count, luck[row], arm[row])
            propensity[row] += (1.0 - floor) * chance
            narrow(arm[row], exposure, mean, upper, weight)
