"""The policy's lift over the holdout, with an interval that may be looked at any number of times.

The interval is a confidence sequence around a difference of means, with a variance clustered by
user. Groups are compared within each period, so a change in the holdout's share cannot pass a trend
off as lift.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from upperhand.evaluation.clusters import Codes, Flags, Floats, clustered_variance
from upperhand.evaluation.sequential import margin

MIN_USERS = 30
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
    """The extra reward under the policy, against the holdout."""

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
    per: Literal["pull", "user"] = "pull"
    """What the means and their difference are for."""
    baseline: str = "even"
    """What the holdout got, as in the settings."""


def measure_lift(
    clusters: Codes,
    holdout: Flags,
    reward: Floats,
    period: Codes | None = None,
    visits: Floats | None = None,
) -> Lift | None:
    """None when no period has pulls of both groups. Periods are numbered from 0.

    With `visits`, each row is a user's total over so many pulls.
    """
    period = np.zeros(len(reward), np.intp) if period is None else period
    pulls, held = np.bincount(period), np.bincount(period, holdout)
    mixed = (held > 0) & (held < pulls)
    if not mixed.any():
        return None
    if not (kept := mixed[period]).all():
        visits = None if visits is None else visits[kept]
        return measure_lift(clusters[kept], holdout[kept], reward[kept], period[kept], visits)

    held_share = held / np.maximum(pulls, 1)
    contrast = held_share[period] - holdout
    information = float((held * (1 - held_share)).sum())
    centred = reward - (np.bincount(period, reward, len(pulls)) / np.maximum(pulls, 1))[period]
    difference = float((contrast * centred).sum()) / information
    baseline = -float((contrast * reward)[holdout].sum()) / information

    groups = [
        Group(
            users=int(np.count_nonzero(np.bincount(clusters[rows]))),
            pulls=int((rows if visits is None else visits[rows]).sum()),
            mean=mean,
        )
        for rows, mean in ((~holdout, baseline + difference), (holdout, baseline))
    ]
    relative = difference / baseline if baseline > 0 else None
    lift = Lift(groups[0], groups[1], difference, relative)
    lift = lift if visits is None else replace(lift, per="user")
    fewest = min(group.users for group in groups)
    spread = float(centred.std())
    if np.ptp(reward) == 0 or spread == 0:
        return lift

    # A small holdout that happens to have few rewards understates its own variance. The variance
    # that both groups would share if there were no lift does not, so the larger is taken.
    own = clustered_variance(contrast * (centred - difference * contrast), clusters)
    shared = clustered_variance(np.sqrt(held_share * (1 - held_share))[period] * centred, clusters)
    error = math.sqrt(max(own, shared)) / information
    # Ratings and high rates vary by less than their mean, and so do their lifts.
    scale = min(float(reward.mean() - reward.min()), spread)
    half = margin(error, scale)
    if fewest >= MIN_USERS:
        lift = replace(lift, low=difference - half, high=difference + half)
        if abs(difference) > half:
            return replace(lift, verdict="better" if difference > 0 else "worse")

    growth = max(1.1, MIN_USERS / fewest)
    sought = max(abs(difference), NEGLIGIBLE_EFFECT * spread)
    while margin(error / math.sqrt(growth), scale) > sought:
        growth *= 1.05
    more = (lift.policy.pulls + lift.holdout.pulls) * (growth - 1)
    return replace(lift, more_pulls=math.ceil(float(f"{more:.2g}")))
