"""The rule of `conclude_within`, which may be asked any number of times.

Against each rival, the leader must refute the claim that the rival is better by more than the
tolerance. Given two arms' rewards together, that claim says how they divide. The evidence against
it is a likelihood ratio, averaged over the leads that there could be. While the claim is true, the
ratio reaches 1 / p at any time at all with a chance of at most p. Every arm but the best might be a
wrong winner, so they share `ERROR_RATE` between them.
"""

from typing import NamedTuple

import numpy as np

from upperhand.evaluation.sequential import ERROR_RATE
from upperhand.evaluation.verdict import leader_of
from upperhand.policies import Statistics, estimates
from upperhand.policies.evidence import spread_of

# As logarithms of the ratio by which the truth beats the claim. They only decide how soon it ends.
_LEADS = np.geomspace(0.04, 2.0, 12)
# Large leads are rare, so giving them equal weight would make flukes of the earliest winners.
_WEIGHTS = _LEADS * np.exp(-_LEADS / 0.5)
_FEWEST_REWARDS = 20.0


class Claim(NamedTuple):
    """An arm that has passed the test at every look since a time."""

    arm: int
    since: int

    def has_held(self, now: int, started: int, window: int) -> bool:
        """A young experiment cannot know yet how late its rewards come, so it waits for them."""
        return now - self.since >= min((self.since - started) / 2, window)


def renewed(
    claim: Claim | None, statistics: Statistics, tolerance: float, now: int
) -> Claim | None:
    if (arm := settled_arm(statistics, tolerance)) is None:
        return None
    return claim if claim and claim.arm == arm else Claim(arm, now)


def settled_arm(statistics: Statistics, tolerance: float) -> int | None:
    """The row of an arm that is surely within this share of the best, as of the last review."""
    arms, in_play = len(statistics.totals), statistics.in_play
    known = statistics.evidence.estimates(arms).arms[:arms].T
    # These allow for rewards that are on their way, and for times at which all arms did better.
    exposure, reward = known[estimates.FAIR_EXPOSURE], known[estimates.FAIR_REWARD]
    if np.count_nonzero(in_play) < 2 or (exposure[in_play] <= 0).any():
        return None
    if known[estimates.SUM, in_play].sum() ** 2 < _FEWEST_REWARDS * known[estimates.SQUARES].sum():
        return None  # too few to tell how much rewards vary
    unit = statistics.unit_reward
    leader = leader_of(unit * reward / np.maximum(exposure, 1e-100), exposure, in_play)
    assert leader is not None
    rivals = np.flatnonzero(in_play & (np.arange(arms) != leader))

    pooled = (reward[leader] + reward[rivals]) / (exposure[leader] + exposure[rivals])
    noise = spread_of(known[: estimates.FAIR_EXPOSURE])[0] * np.maximum(1 - pooled, 0.1)
    own, theirs = reward[leader] / noise, reward[rivals] / noise
    odds = (1 - tolerance) * unit[rivals] / unit[leader] * exposure[leader] / exposure[rivals]
    leads = _LEADS[:, None]
    logs = own * leads - (own + theirs) * np.log1p(np.expm1(leads) * odds / (1 + odds))
    evidence = np.average(np.exp(np.minimum(logs, 100.0)), axis=0, weights=_WEIGHTS)
    return leader if evidence.min() >= len(rivals) / ERROR_RATE else None
