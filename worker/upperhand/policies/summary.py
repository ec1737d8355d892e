"""What is known of each arm, for people to read. It needs nothing but numpy."""

from dataclasses import dataclass

import numpy as np

from upperhand.policies.inputs import Floats, Rules, Statistics
from upperhand.policies.memory import dispersion_of, rewards, scale_of, scatter
from upperhand.policies.posterior import chance_of_best

Z_95 = 1.959964
POOLED_CLICKS = 10.0  # how much the experiment's dispersion weighs against an arm's own


@dataclass(frozen=True, slots=True)
class Summary:
    """In raw reward units and always finite, from the evidence that the policy goes by."""

    mean: Floats
    """For an average user. With no evidence, the middle of the range."""
    low: Floats
    high: Floats
    probability_best: Floats
    """Among the arms in play, by mean times `unit_reward`."""


def summarise(rules: Rules, statistics: Statistics) -> Summary:
    """Wilson's 95% intervals and flat priors, on counts scaled by the dispersion."""
    observed, exposure, reward, squares = rewards(
        statistics.totals.T, statistics.memory.T, scale_of(rules)
    )
    deviations, click_deviations = scatter(observed, reward, squares)
    pooled = dispersion_of(deviations.sum(), click_deviations.sum())
    weight = POOLED_CLICKS * pooled
    dispersion = dispersion_of(deviations + weight * pooled, click_deviations + weight)
    count, wins = exposure / dispersion, np.minimum(reward, exposure) / dispersion

    mean = np.divide(wins, count, out=np.full(len(count), 0.5), where=count > 0)
    centre = (wins + Z_95**2 / 2) / (count + Z_95**2)
    half = Z_95 * np.sqrt(count * mean * (1 - mean) + Z_95**2 / 4) / (count + Z_95**2)
    low, high = np.clip(centre - half, 0.0, mean), np.clip(centre + half, mean, 1.0)

    best, arms = np.zeros(len(count)), statistics.in_play
    if arms.any():
        losses = (count - wins)[arms]
        best[arms] = chance_of_best(1 + wins[arms], 1 + losses, statistics.unit_reward[arms])
    span = rules.high - rules.low
    return Summary(rules.low + span * mean, rules.low + span * low, rules.low + span * high, best)
