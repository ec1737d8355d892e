"""How much of each pull's reward should have arrived by now, from the measured delays.

Rewards are summed in bins of delay, each twice as long as the one before. A bin's rate is its
rewards over the exposure that is old enough to have produced them. A young experiment has seen
only its quick rewards, and a plain histogram would mistake them for all.
"""

import numpy as np
from numpy.typing import NDArray

from upperhand.policies.inputs import Floats

AT_ONCE = 0.064  # seconds: the end of the first bin, whose rewards count as immediate
MOST_BINS = 32
# An arm gets a distribution of its own when its mean log delay is this many standard errors from
# that of all arms. The common distribution then still weighs a few clicks.
APART = 2.8
COMMON_CLICKS = 3.0


def bin_of(seconds: Floats) -> NDArray[np.intp]:
    return np.minimum(np.maximum(np.frexp(seconds / AT_ONCE)[1], 0), MOST_BINS - 1).astype(np.intp)


def arrived(
    by_delay: Floats, exposure: Floats, age: Floats, dispersion: float
) -> tuple[Floats, float]:
    """The share that has arrived for each period and arm, and the share that comes in a second.

    `by_delay` has the rewards by bin and arm. `exposure` and `age` are by period and arm.
    """
    bins, arms = by_delay.shape
    rewards = np.maximum(by_delay, 0.0) / dispersion
    age = np.minimum(np.maximum(age, AT_ONCE), AT_ONCE * 2.0 ** (bins - 1) * (1.0 - 1e-12))
    mantissa, reached = np.frexp(age / AT_ONCE)
    part, cell = 2.0 * mantissa - 1.0, reached * arms + np.arange(arms)

    # Exposure has passed every bin before the one that its age has reached, and a part of that.
    flat, passed = cell.ravel(), (exposure * part).ravel()
    ending = np.bincount(flat, passed, bins * arms)
    ending += np.bincount(flat - arms, exposure.ravel() - passed, bins * arms)
    old_enough = ending.reshape(bins, arms)[::-1].cumsum(axis=0)[::-1]

    by_arm, by_bin, common = rewards.sum(axis=0), rewards.sum(axis=1), np.full(bins, 1.0 / bins)
    by_bin[0] += 1e-3
    for _ in range(3):
        rates = by_arm / (common @ old_enough + 1e-9)
        common = by_bin / (old_enough @ rates + 1.0)
        common /= common.sum()
    shares = _own_shares(rewards, old_enough, common)
    share = shares.cumsum(axis=0).take(cell) - (1.0 - part) * shares.take(cell)
    # Nothing is known of delays beyond the oldest pull's age, so that pull counts as complete.
    oldest = age.argmax()
    last = reached.flat[oldest]
    share /= shares[:last].sum(axis=0) + part.flat[oldest] * shares[last] + 1e-100
    return share.clip(0.0, 1.0), float(common[:5].sum())


def _own_shares(rewards: Floats, old_enough: Floats, common: Floats) -> Floats:
    """Each arm's distribution over the bins."""
    powers = np.arange(len(common)) ** np.arange(3.0)[:, None]
    due, first, second = (powers * common) @ old_enough
    got, got_first = powers[:2] @ rewards
    due += 1e-9
    mean = first / due
    apart = (got_first - got * mean) ** 2 / (got * np.abs(second / due - mean * mean) + 1e-9)
    trust = 1.0 / (1.0 + np.exp((APART**2 - apart) / 2.0))
    own = (rewards + COMMON_CLICKS * common[:, None]) / (got / due * old_enough + COMMON_CLICKS)
    shares: Floats = own * (trust / own.sum(axis=0)) + common[:, None] * (1.0 - trust)
    return shares
