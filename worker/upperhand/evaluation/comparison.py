"""The arms of a log compared within periods, and the users who were too heavy to count in full."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from upperhand.config import Experiment, Metric
from upperhand.evaluation.clusters import Codes, Floats
from upperhand.policies import Placement, Rules, Statistics, Summary, summarise
from upperhand.policies.replay import replay

MOST_HEAVY_USERS = 10
NAMED_BELOW = 0.5  # a user is named if their pulls count for less than this on average


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% confidence interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    """One arm as if all arms had been shown at the same times, to the same users."""

    mean: Estimate
    against_leader: Estimate | None
    """Its reward for a pull less the leader's, with `unit_reward`. None for the leader."""
    probability_best: float


@dataclass(frozen=True)
class HeavyUser:
    """A user whose pulls were limited in the comparison."""

    user: str | None
    user_key: str
    """In decimal, since not every reader of JSON keeps 64 bits."""
    pulls: int
    share: float
    counted_pulls: float


def compare_arms(
    scale: Experiment | Metric,
    units: Floats,
    arm: Codes,
    time: NDArray[np.int64],
    reward: Floats,
    exposure: Floats,
    weight: Floats,
    placement: Placement | None = None,
) -> list[Comparison | None]:
    """From live outcomes. An arm with no known reward gets None."""
    arms = len(units)
    seen = np.bincount(arm, ~np.isnan(reward), arms) > 0
    if not seen.any():
        return [None] * arms
    # A report covers its whole span, and under this policy no part of a record is dropped.
    rules = Rules("even", scale.low, scale.high, scale.reward_type != "rating")
    evidence = replay(rules, arms, arm, time, reward, exposure, weight)
    totals = evidence.estimates(arms).seen
    summary = summarise(rules, Statistics(totals, evidence, units, seen, placement))
    leader = int(summary.probability_best.argmax())
    means = np.transpose([summary.mean, summary.low, summary.high]).tolist()
    gaps, chances = against(leader, summary, units).T.tolist(), summary.probability_best.tolist()
    return [
        Comparison(Estimate(*means[at]), None if at == leader else Estimate(*gaps[at]), chances[at])
        if seen[at]
        else None
        for at in range(arms)
    ]


def against(leader: int, summary: Summary, units: Floats) -> Floats:
    """Rows of each arm's worth less the leader's, and its bounds, by Newcombe's method."""
    mean, low, high = (units * x for x in (summary.mean, summary.low, summary.high))
    gap, below, above = mean - mean[leader], mean - low, high - mean
    return np.array(
        [gap, gap - np.hypot(below, above[leader]), gap + np.hypot(above, below[leader])]
    )


def heavy_users(user_key: NDArray[np.uint64], weight: Floats) -> list[HeavyUser]:
    """The heaviest first. Their names are left for the caller to look up."""
    rows = np.isin(user_key, np.unique(user_key[weight < NAMED_BELOW]))
    keys, user = np.unique(user_key[rows], return_inverse=True)
    pulls, counted = np.bincount(user), np.bincount(user, weight[rows])
    named = np.flatnonzero(counted < NAMED_BELOW * pulls)
    return [
        HeavyUser(
            None, str(keys[at]), int(pulls[at]), pulls[at].item() / len(weight), counted[at].item()
        )
        for at in named[np.argsort(-pulls[named])][:MOST_HEAVY_USERS]
    ]
