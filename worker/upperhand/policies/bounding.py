"""Each arm's upper bound under `ucb`. docs/policies.md explains the terms and what they earn."""

import math
from typing import NamedTuple

import numpy as np

from upperhand.policies.inputs import Flags, Floats, Rules, Statistics
from upperhand.policies.rewards import click_size
from upperhand.policies.tally import EXPECTED, EXPOSURE, IMPORTED, OWED, REWARD, tally
from upperhand.runtime.compiled import kernel, step

PRIOR_CLICKS = 5.0  # the prior weighs as many pulls as the best arm needs for this many clicks
BOLDNESS = 2.1
# The bound is widest for arms with less than a fair weight: all pulls, over 2.5 (arms + 3).
FAIR_DIVISOR, EXTRA_ARMS = 2.5, 3.0
# Even one request is shared as if planning until some arm's evidence has grown by this factor.
# That keeps close rivals in the same periods, and gives estimates from the log more than one arm.
LOOK_AHEAD = 2.5


class Bounds(NamedTuple):
    """Each arm's worth, as `unit_reward` times the reward scaled to [0, 1].

    The distance from `mean` to `upper` shrinks with the square root of `weight`.
    """

    mean: Floats
    upper: Floats
    weight: Floats
    """The exposure behind the bound, the prior's and that of selections under way included."""
    lower: Floats
    """A cautious lower bound, which is 0 for an arm with too few live rewards to be a control."""
    answer_rate: float
    """The exposure that one more selection adds."""


def bounds(
    rules: Rules, statistics: Statistics, decisions: float, places: int = 1, attention: float = 1.0
) -> Bounds:
    """`decisions` are those that all selectors make before they read the statistics again."""
    table, dispersion, answer_rate = tally(rules, statistics, attention=attention)
    arms = len(statistics.in_play)
    result = Bounds(np.empty(arms), np.empty(arms), np.empty(arms), np.empty(arms), answer_rate)
    click = dispersion * click_size(rules.silence_is_zero, dispersion)
    unit, in_play = statistics.unit_reward, statistics.in_play
    _bound(table, unit, in_play, dispersion, click, decisions * places, places, *result)
    return result


@step
def _prior(table: Floats, in_play: Flags, click: float) -> tuple[float, float]:
    """The mean of the means of the arms in play, and how many pulls it should weigh."""
    pooled, best, weight = 0.5, 1.0, 1.0
    for _ in range(4):
        weight = PRIOR_CLICKS * click / best
        rates, trust = 0.5e-3 * click, 1e-3
        for arm in range(table.shape[1]):
            shrink = in_play[arm] / (table[EXPOSURE, arm] + weight)
            rates += table[REWARD, arm] * shrink
            trust += table[EXPOSURE, arm] * shrink
        pooled = best = min(rates / trust, 0.999)
        for arm in range(table.shape[1]):
            shrunk = (table[REWARD, arm] + weight * pooled) / (table[EXPOSURE, arm] + weight)
            best = max(best, shrunk * in_play[arm])
    return pooled, weight


@step
def _width(mean: float, reach: float) -> float:
    """The d at which KL(mean, mean + d) is reach / 2, with the variance taken at mean + 2d / 3."""
    a, b = 1.0 + reach * 4.0 / 9.0, reach * (1.0 - 2.0 * mean) / 3.0
    return (b + math.sqrt(b * b + a * reach * mean * (1.0 - mean))) / a


@kernel
def _bound(
    table: Floats,
    unit: Floats,
    in_play: Flags,
    dispersion: float,
    click: float,
    selections: float,
    places: int,
    mean: Floats,
    upper: Floats,
    weight: Floats,
    lower: Floats,
    answer_rate: float,
) -> None:
    pooled, prior = _prior(table, in_play, click)
    # Arms that get no traffic, such as those never eligible, must not make the others timid.
    arms, total = 0.0, selections * answer_rate
    for arm in range(len(unit)):
        if in_play[arm]:
            arms += min(2.0 * table[EXPECTED, arm] / prior, 1.0)
            total += table[EXPECTED, arm]
    fair_weight = total / (FAIR_DIVISOR * (arms + EXTRA_ARMS)) + prior

    best = best_upper = 0.0
    for arm in range(len(unit)):
        rate = min((table[REWARD, arm] + prior * pooled) / (table[EXPOSURE, arm] + prior), 0.999999)
        weight[arm] = table[EXPECTED, arm] + prior
        budget = BOLDNESS * dispersion * math.sqrt(math.log(1.0 + fair_weight / weight[arm]))
        mean[arm] = unit[arm] * rate
        upper[arm] = mean[arm] + unit[arm] * _width(rate, 2.0 * budget / weight[arm])
        live = table[REWARD, arm] - rate * table[IMPORTED, arm]
        lower[arm] = (mean[arm] - 1.5 * (upper[arm] - mean[arm])) * (live >= PRIOR_CLICKS * click)
        if in_play[arm] and mean[arm] > best:
            best, best_upper = mean[arm], upper[arm]

    # In a slate the arm to beat is the last one that earns a place.
    for _ in range(1, places):
        above, best = best, 0.0
        for arm in range(len(unit)):
            if in_play[arm] and best < mean[arm] < above:
                best, best_upper = mean[arm], upper[arm]

    # An arm that is owed probes gets a bound that is level with the best arm's after just those.
    for arm in range(len(unit)):
        if table[OWED, arm] > 1e-6 and upper[arm] < best_upper and mean[arm] <= best < unit[arm]:
            upper[arm] = mean[arm] + math.sqrt(2.0 + LOOK_AHEAD) * (best_upper - mean[arm])
            weight[arm] = table[OWED, arm] / (1.0 + LOOK_AHEAD)
