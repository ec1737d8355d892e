"""Each arm's upper bound under `ucb`. docs/policies.md explains the terms and what they earn."""

import math
from typing import NamedTuple

import numpy as np

from upperhand.policies import memory as evidence
from upperhand.policies.compiled import kernel, step
from upperhand.policies.inputs import Flags, Floats, Rules, Statistics
from upperhand.policies.lateness import MOST_AWAITED
from upperhand.policies.memory import AWAITED, OLD_EXPOSURE, OLD_REWARD, OLD_SELECTIONS, WITNESS
from upperhand.policies.tally import EXPECTED, EXPOSURE, REWARD, tally

PRIOR_CLICKS = 4.5  # the prior weighs as many pulls as the best arm needs for this many clicks
BOLDNESS = 1.75
FEWEST_ARMS = 10.0  # with fewer, an even share is so large that aiming at it explores too much

# An amount's dispersion comes mostly from its largest values, but an arm looks bad for lack of
# ordinary ones. So the prior and the doubt count in smaller clicks, and the bound is narrower.
AMOUNT_CLICK = 0.5
AMOUNT_BOLDNESS = 0.85

# A probe asks whether an arm's recent mean has passed a bar: this far from its mean toward the
# best one, and at least this many times its old odds. Each arm starts with some benefit of doubt.
BAR_TOWARD_BEST = 0.25
BAR_ODDS = 2.0
DOUBT_CLICKS = 0.8

_live_reward = step(evidence.live_reward)


class Bounds(NamedTuple):
    """Each arm's worth, as `unit_reward` times the reward scaled to [0, 1].

    The distance from `mean` to `upper` shrinks with the square root of `weight`.
    """

    mean: Floats
    upper: Floats
    weight: Floats
    """The exposure behind the bound, the prior's and that of selections under way included."""
    answer_rate: float
    """The exposure that one more selection adds."""


def bounds(rules: Rules, statistics: Statistics, decisions: float) -> Bounds:
    """`decisions` are those that all selectors make before they read the statistics again."""
    table, dispersion, answer_rate = tally(rules, statistics)
    arms = len(statistics.in_play)
    result = Bounds(np.empty(arms), np.empty(arms), np.empty(arms), answer_rate)
    _bound(
        table,
        statistics.totals,
        statistics.memory,
        statistics.unit_reward,
        statistics.in_play,
        evidence.scale_of(rules),
        dispersion,
        1.0 - dispersion if rules.silence_is_zero else 0.0,
        decisions,
        *result,
    )
    return result


@step
def _prior(table: Floats, click: float) -> tuple[float, float]:
    """The mean of the arms' means, and how many pulls it should weigh."""
    pooled, best, weight = 0.5, 1.0, 1.0
    for _ in range(4):
        weight = PRIOR_CLICKS * click / best
        rates, trust = 0.5e-3 * click, 1e-3
        for arm in range(table.shape[1]):
            shrink = 1.0 / (table[EXPOSURE, arm] + weight)
            rates += table[REWARD, arm] * shrink
            trust += table[EXPOSURE, arm] * shrink
        pooled = best = min(rates / trust, 0.999)
        for arm in range(table.shape[1]):
            if table[REWARD, arm] + weight * pooled > best * (table[EXPOSURE, arm] + weight):
                best = (table[REWARD, arm] + weight * pooled) / (table[EXPOSURE, arm] + weight)
    return pooled, weight


@step
def _width(mean: float, reach: float) -> float:
    """The d at which KL(mean, mean + d) is reach / 2, with the variance taken at mean + 2d / 3."""
    a, b = 1.0 + reach * 4.0 / 9.0, reach * (1.0 - 2.0 * mean) / 3.0
    return (b + math.sqrt(b * b + a * reach * mean * (1.0 - mean))) / a


@kernel
def _bound(
    table: Floats,
    totals: Floats,
    memory: Floats,
    unit: Floats,
    in_play: Flags,
    scale: evidence.Scale,
    dispersion: float,
    amounts: float,
    decisions: float,
    mean: Floats,
    upper: Floats,
    weight: Floats,
    answer_rate: float,
) -> None:
    """`amounts` is 0 for clicks and ratings, and near 1 for amounts well below their maximum."""
    click = dispersion * (1.0 - amounts * (1.0 - AMOUNT_CLICK))
    boldness = BOLDNESS * dispersion * (1.0 - amounts * (1.0 - AMOUNT_BOLDNESS))
    pooled, prior = _prior(table, click)
    # Arms that get no traffic, such as those never eligible, must not make the others timid.
    arms, total = 0.0, decisions * answer_rate
    for arm in range(len(unit)):
        if in_play[arm]:
            arms += min(2.0 * table[EXPECTED, arm] / prior, 1.0)
            total += table[EXPECTED, arm]
    fair_weight = total / max(arms, FEWEST_ARMS) + prior

    best = best_upper = 0.0
    for arm in range(len(unit)):
        exposure = table[EXPOSURE, arm]
        exposure -= min(memory[arm, AWAITED], MOST_AWAITED * exposure)
        rate = min((table[REWARD, arm] + prior * pooled) / (exposure + prior), 0.999999)
        weight[arm] = table[EXPECTED, arm] + prior
        budget = boldness * math.sqrt(math.log(1.0 + fair_weight / weight[arm]))
        mean[arm] = unit[arm] * rate
        upper[arm] = mean[arm] + unit[arm] * _width(rate, 2.0 * budget / weight[arm])
        if in_play[arm] and mean[arm] > best:
            best, best_upper = mean[arm], upper[arm]

    # An arm is owed pulls until its recent mean is back under the bar, so each click buys more.
    for arm in range(len(unit)):
        if upper[arm] >= best_upper or unit[arm] <= 0.0:
            continue
        recent = totals[arm, evidence.EXPOSURE] - memory[arm, OLD_EXPOSURE]
        recent_reward = _live_reward(totals[arm], scale) - memory[arm, OLD_REWARD]
        selected = totals[arm, evidence.SELECTIONS] - memory[arm, OLD_SELECTIONS]
        old = max(table[EXPOSURE, arm] - recent, 0.0)
        old_reward = max(table[REWARD, arm] - recent_reward, 0.0)
        old_rate = min((old_reward + prior * pooled) / (old + prior), 1.0)
        bar = max(
            (mean[arm] + BAR_TOWARD_BEST * (best - mean[arm])) / unit[arm],
            BAR_ODDS * old_rate / (1.0 + (BAR_ODDS - 1.0) * old_rate),
        )
        doubt = DOUBT_CLICKS * click * min(2.0 * old / prior, 1.0)
        doubt += dispersion * memory[arm, WITNESS]
        owed = (recent_reward + doubt) / bar - max(recent, selected * answer_rate)
        if owed > 1e-6 and best < unit[arm]:
            # After `owed` more pulls this bound is level with the best arm's.
            upper[arm] = mean[arm] + math.sqrt(2.0) * (best_upper - mean[arm])
            weight[arm] = owed
