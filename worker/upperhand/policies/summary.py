"""What is known of each arm, for people to read. It needs nothing but numpy."""

from dataclasses import dataclass

import numpy as np

from upperhand.policies.evidence import rewards, scale_of
from upperhand.policies.inputs import Floats, Rules, Statistics

Z_95 = 1.959964


@dataclass(frozen=True, slots=True)
class Summary:
    """In raw reward units, and always finite."""

    mean: Floats
    low: Floats
    high: Floats
    probability_best: Floats


def summarise(rules: Rules, statistics: Statistics, rng: np.random.Generator) -> Summary:
    _, count, total, _ = rewards(statistics.totals.T, statistics.memory.T, scale_of(rules))
    total = np.minimum(total, count)
    mean = np.divide(total, count, out=np.full(len(count), 0.5), where=count > 0)
    centre = (total + Z_95**2 / 2) / (count + Z_95**2)
    half = Z_95 * np.sqrt(count * mean * (1 - mean) + Z_95**2 / 4) / (count + Z_95**2)
    best = np.zeros(len(count))
    if statistics.in_play.any():
        rounds = max(min(10_000, 2_000_000 // len(count)), 1)
        draws = rng.beta(total + 0.5, count - total + 0.5, (rounds, len(count)))
        worth = np.where(statistics.in_play, draws * statistics.unit_reward, -1.0)
        best = np.bincount(worth.argmax(axis=1), minlength=len(count)) / rounds
    span = rules.high - rules.low
    return Summary(*(rules.low + span * x for x in (mean, centre - half, centre + half)), best)
