"""The policy's lift over the holdout, with an interval that may be looked at any number of times.

The interval is the normal-mixture confidence sequence (Robbins, 1970) around a difference of
means, with a variance clustered by user. Groups are compared within each period, so a change in
the holdout's share cannot pass a trend off as lift.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from upperhand.evaluation.clusters import Codes, Flags, Floats, clustered_variance

ERROR_RATE = 0.05
MIN_USERS = 30
# This is the mixture's width, in standard deviations of one reward. It sets where the interval is
# tightest (near 1,000 pulls in the smaller group), not whether it is valid.
TYPICAL_EFFECT = 0.1
# A difference nearer zero than this is not worth waiting for, so the forecast stops there.
NEGLIGIBLE_EFFECT = 0.005


@dataclass(frozen=True)
class Group:
    """The policy's side of the comparison, or the holdout's."""

    users: int
    pulls: int
    mean: float


@dataclass(frozen=True)
class Lift:
    """The extra reward per pull under the policy, against the holdout."""

    policy: Group
    holdout: Group
    difference: float
    relative: float | None
    """The difference as a share of the holdout's mean, if that is positive."""
    low: float | None = None
    high: float | None = None
    """None while there are too few users, or no rewards that differ."""
    verdict: Literal["better", "worse", "too early"] = "too early"
    more_pulls: int | None = None
    """When it is too early: about how many more pulls would settle a difference of this size."""


def measure_lift(
    clusters: Codes, holdout: Flags, reward: Floats, period: Codes | None = None
) -> Lift | None:
    """None when no period has pulls of both groups. Periods are numbered from 0."""
    period = np.zeros(len(reward), np.intp) if period is None else period
    pulls, held = np.bincount(period), np.bincount(period, holdout)
    mixed = (held > 0) & (held < pulls)
    if not mixed.any():
        return None
    if not (kept := mixed[period]).all():
        return measure_lift(clusters[kept], holdout[kept], reward[kept], period[kept])

    held_share = held / np.maximum(pulls, 1)
    contrast = held_share[period] - holdout
    information = float((held * (1 - held_share)).sum())
    centred = reward - (np.bincount(period, reward, len(pulls)) / np.maximum(pulls, 1))[period]
    difference = float((contrast * centred).sum()) / information
    baseline = -float((contrast * reward)[holdout].sum()) / information

    groups = [
        Group(int(np.count_nonzero(np.bincount(clusters[rows]))), int(rows.sum()), mean)
        for rows, mean in ((~holdout, baseline + difference), (holdout, baseline))
    ]
    lift = Lift(groups[0], groups[1], difference, difference / baseline if baseline > 0 else None)
    fewest = min(group.users for group in groups)
    spread = float(centred.std())
    if np.ptp(reward) == 0 or spread == 0:
        return lift

    # A small holdout that happens to have few rewards understates its own variance. The variance
    # that both groups would share if there were no lift does not, so the larger is taken.
    own = clustered_variance(contrast * (centred - difference * contrast), clusters)
    shared = clustered_variance(np.sqrt(held_share * (1 - held_share))[period] * centred, clusters)
    error = math.sqrt(max(own, shared)) / information
    margin = _margin(error, spread)
    if fewest >= MIN_USERS:
        lift = replace(lift, low=difference - margin, high=difference + margin)
        if abs(difference) > margin:
            return replace(lift, verdict="better" if difference > 0 else "worse")

    growth = max(1.1, MIN_USERS / fewest)
    sought = max(abs(difference), NEGLIGIBLE_EFFECT * spread)
    while _margin(error / math.sqrt(growth), spread) > sought:
        growth *= 1.05
    return replace(lift, more_pulls=math.ceil(float(f"{len(reward) * (growth - 1):.2g}")))


def _margin(error: float, spread: float) -> float:
    if error == 0:  # Every user has the same mean, so the groups cannot differ.
        return 0.0
    precision = (TYPICAL_EFFECT * spread / error) ** 2
    return error * math.sqrt((1 + 1 / precision) * math.log((1 + precision) / ERROR_RATE**2))
