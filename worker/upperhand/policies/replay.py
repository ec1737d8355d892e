"""The evidence in a log of closed outcomes."""

import numpy as np
from numpy.typing import NDArray

from upperhand.policies.evidence import Evidence
from upperhand.policies.heavy_users import UserWeights
from upperhand.policies.inputs import Counter, Floats, Rules
from upperhand.policies.periods import FEWEST_PULLS

MOST_REVIEWS, FEWEST_REVIEWS = 400, 8
MOST_REVIEWED_ARMS = 400_000  # reviews times arms, unless the fewest reviews need more
WEIGHED_AT_ONCE = 4096


def weights_of_log(time: NDArray[np.integer], user_key: NDArray[np.uint64]) -> Floats:
    """Each outcome's weight, as one selector would have given it."""
    order, users, weights = time.argsort(kind="stable"), UserWeights(), np.empty(len(time))
    for start in range(0, len(order), WEIGHED_AT_ONCE):
        rows = order[start : start + WEIGHED_AT_ONCE]
        weights[rows] = users.weigh(user_key[rows])
    return weights


def evidence_of_log(
    rules: Rules,
    arms: int,
    arm: NDArray[np.integer],
    time: NDArray[np.integer],
    reward: NDArray[np.floating],
    exposure: NDArray[np.floating],
    user_key: NDArray[np.uint64],
) -> Evidence:
    """The evidence in closed live outcomes, with heavy users limited.

    `time` is in ms, and `reward` is NaN for a pull that was never rated.
    """
    return replay(rules, arms, arm, time, reward, exposure, weights_of_log(time, user_key))


def replay(
    rules: Rules,
    arms: int,
    arm: NDArray[np.integer],
    time: NDArray[np.integer],
    reward: NDArray[np.floating],
    exposure: NDArray[np.floating],
    weight: Floats,
) -> Evidence:
    """Reviews the outcomes in the order of time, most often at the start, where shares shift."""
    evidence, order = Evidence(), time.argsort(kind="stable")
    if not len(order):
        return evidence
    reviews = min(max(MOST_REVIEWED_ARMS // arms, FEWEST_REVIEWS), MOST_REVIEWS)
    ends = np.linspace(0, 1, reviews + 1)[1:-1] ** 2 * len(order) // FEWEST_PULLS * FEWEST_PULLS
    exact, weighted = np.zeros((2, arms, len(Counter)))
    for rows in np.split(order, np.unique(ends[ends > 0]).astype(int)):
        pulled, weights, rated = arm[rows], weight[rows], ~np.isnan(reward[rows])
        known = np.where(rated, reward[rows], 0.0).astype(np.float64)
        exact[:, : Counter.OBSERVED] += np.bincount(pulled, minlength=arms)[:, None]
        changes = rated, rated * exposure[rows], known, known * known
        for counter, change in enumerate(changes, Counter.OBSERVED):
            exact[:, counter] += np.bincount(pulled, change, arms)
            weighted[:, counter] = np.bincount(pulled, change * weights, arms)
        now = int(time[rows[-1]])
        evidence.catch_up(evidence.estimates(arms).seen + weighted, now)
        evidence.review(rules, exact, now)
    return evidence
