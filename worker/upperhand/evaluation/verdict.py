"""Which arm leads, by how much, how surely, and whether to wait."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import msgspec
import numpy as np

from upperhand.evaluation.clusters import Flags, Floats
from upperhand.evaluation.comparison import Estimate, against
from upperhand.evaluation.sequential import margin
from upperhand.policies import Summary
from upperhand.policies.summary import Z_95

TOLERANCE = 0.05
# The mean of fewer pulls is mostly luck, so such an arm leads only if no other has many more.
PULLS_TO_LEAD = 100
# Those further behind than these, in standard errors, are beaten if these are.
_RIVALS_TESTED = 20
# Waiting for more than so many times the pulls so far is no forecast.
_MOST_GROWTH = 1000.0

State = Literal["no data", "no rival", "too early", "good enough", "winner"]


class Standing(msgspec.Struct, frozen=True, gc=False):
    """What is known of one arm."""

    arm: str
    state: str
    pulls: int
    users: int | None
    """Only in a sticky experiment, whose means are per user."""
    observed: int
    reward_sum: float
    mean: Estimate | None
    """None while no reward is known."""
    probability_best: float
    unit_reward: float = 1.0
    against_leader: Estimate | None = None
    """Its reward for a pull less the leader's, with `unit_reward`."""

    @property
    def trials(self) -> int:
        return self.pulls if self.users is None else self.users


@dataclass(frozen=True)
class Verdict:
    """Where an experiment stands. Only the arms in play compete."""

    state: State
    arms: list[Standing]
    """The leader, the other arms in play from the best mean down, and then the rest."""
    tolerance: float
    leader: str | None = None
    runner_up: str | None = None
    more_trials: int | None = None
    """When it is too early: how many more pulls or users would do if nothing changed."""


def leader_of(worth: Floats, observed: Floats, in_play: Flags) -> int | None:
    """The arm in play with the best mean, of those that have had a fair trial."""
    tried = np.where(in_play, observed, 0)
    if not tried.any():
        return None
    return int(np.where(tried >= min(PULLS_TO_LEAD, tried.max() / 2), worth, -np.inf).argmax())


def verdict_of(arms: Sequence[Standing], low: float, high: float, tolerance: float) -> Verdict:
    """For rewards from `low` to `high`. `tolerance` is a share of an arm's mean above `low`.

    A winner's lead over every rival is beyond a confidence sequence, so any number of looks may be
    taken. An arm is good enough when no rival is plausibly better by more than the tolerance.
    """
    unknown = Estimate((low + high) / 2, low, high)
    means = [(m.value, m.low, m.high) for m in (arm.mean or unknown for arm in arms)]
    mean, lowest, highest = np.reshape(means, (-1, 3)).T - low
    units = np.array([arm.unit_reward for arm in arms])
    observed = np.array([arm.observed for arm in arms])
    in_play = np.array([arm.state == "in_play" for arm in arms], bool)
    leader = leader_of(units * mean, observed, in_play)
    if leader is None:
        return Verdict("no data", list(arms), tolerance)

    summary = Summary(mean, lowest, highest, np.zeros(len(arms)))
    gaps = against(leader, summary, units)
    rivals = in_play & (np.arange(len(arms)) != leader)
    order = np.lexsort((-units * mean, observed == 0, rivals, ~in_play)).tolist()
    by_arm = gaps.T.tolist()
    ranked = [
        msgspec.structs.replace(arms[at], against_leader=Estimate(*by_arm[at]))
        if at != leader and observed[at]
        else arms[at]
        for at in order
    ]
    found = Verdict("no rival", ranked, tolerance, arms[leader].arm)
    if not rivals.any():
        return found
    runner_up = leader_of(units * mean, observed, rivals)
    found = replace(found, runner_up=None if runner_up is None else arms[runner_up].arm)

    leads, errors = -gaps[0, rivals], (gaps[2] - gaps[0])[rivals] / Z_95
    nearest = np.argsort(leads / np.maximum(errors, 1e-300))[:_RIVALS_TESTED]
    if all(leads[at] > margin(errors[at], units[leader] * mean[leader]) for at in nearest):
        return replace(found, state="winner")

    discounted = np.where(rivals, 1 - tolerance, 1.0) * units
    gap, _, most = against(leader, summary, discounted)[:, rivals]
    if (most < 0).all():
        return replace(found, state="good enough")
    is_guess = observed[leader] < PULLS_TO_LEAD or not observed[rivals].all()
    if is_guess or (gap >= 0).any() or (growth := (((most - gap) / gap) ** 2).max()) > _MOST_GROWTH:
        return replace(found, state="too early")
    more = sum(arm.trials for arm in arms) * max(growth - 1, 0.1)
    return replace(found, state="too early", more_trials=math.ceil(float(f"{more:.1g}")))
