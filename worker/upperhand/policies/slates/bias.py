"""How much a place earns, apart from the arms that were put there. It needs nothing but numpy.

A pull's expected reward is its arm's rate times its place's bias. The rates have a Gamma prior and
are integrated out, so that an arm's lucky start, which earns it a better place, is not believed.
"""

import math

import numpy as np

from upperhand.policies.inputs import Counter, Floats, Totals

# The prior's shape says how alike the arms are. The likeliest of these is taken.
SHAPES, USUAL_SHAPE = 2.0 ** np.arange(-2.0, 5.5, 0.5), 2.0
FIRST_GUESS = -0.5  # with no data, the bias is the position to this power
STEP_DOUBT = 0.5  # the standard deviation of that guess at the log of one place over the next

_log_gamma = np.vectorize(math.lgamma, otypes=[float])


def position_bias(pulls: Floats, rewards: Floats, totals: Totals | None = None) -> Floats:
    """What a pull earns at each place, relative to the first. Both arrays are [places, arms].

    Where a model serves, a pull counts as its affinity. Rewards are clicks, unless the
    experiment's `totals` are given to show how large one is.
    """
    guess: Floats = np.arange(1.0, len(pulls) + 1) ** FIRST_GUESS
    clicks = np.maximum(rewards, 0.0) * (pulls > 0) / _size(totals)
    if len(pulls) == 1 or not clicks.any():
        return guess
    pulled = (pulls > 0).any(axis=0)
    pulls = np.maximum(pulls[:, pulled], 0.0)
    by_place, by_arm = clicks.sum(axis=1), clicks.sum(axis=0)[pulled]
    steps = np.diff(np.eye(len(pulls)), axis=0)
    prior = steps.T @ steps / STEP_DOUBT**2
    shape_terms = _shape_terms(by_arm)

    # Newton's method, on the logarithm of what an average arm earns over the guess.
    logs = np.full(len(pulls), np.log(by_place.sum() / (guess @ pulls.sum(axis=1))))
    shape = USUAL_SHAPE
    for _ in range(50):
        spread = pulls * (guess * np.exp(logs))[:, None]
        due = spread.sum(axis=0)
        spread /= due + shape
        expected = spread @ (by_arm + shape)
        curvature = np.diag(expected + 1e-9) - (spread * (by_arm + shape)) @ spread.T + prior
        change = np.linalg.solve(curvature, by_place - expected - prior @ logs)
        largest = float(np.abs(change).max())
        logs += change / max(largest, 1.0)
        if largest < 0.01:
            fit = shape_terms - ((by_arm + SHAPES[:, None]) * np.log(due + SHAPES[:, None])).sum(1)
            if shape == SHAPES[fit.argmax()]:
                break
            shape = SHAPES[fit.argmax()]
    bias: Floats = guess * np.exp(logs - logs[0])
    return bias


def _shape_terms(clicks: Floats) -> Floats:
    """For each of `SHAPES`, the part of its log posterior that the bias has no bearing on."""
    counts, arms = np.unique(clicks, return_counts=True)
    gammas = _log_gamma(counts + SHAPES[:, None]) @ arms
    each = SHAPES * np.log(SHAPES) - _log_gamma(SHAPES)
    terms: Floats = gammas + len(clicks) * each - np.log(SHAPES / USUAL_SHAPE) ** 2 / 2
    return terms


def reach(selections: Floats, shown: Floats) -> Floats:
    """For `Statistics.reach`, from counts by [places, arms]."""
    in_view = (shown.sum(axis=1) + 1e-9) / (selections.sum(axis=1) + 1e-9)
    average = (shown.sum() + 1e-9) / (selections.sum() + 1e-9)
    relative: Floats = (in_view @ selections / average + 1e-9) / (selections.sum(axis=0) + 1e-9)
    return relative


def clicks_in(totals: Totals) -> float:
    """The number of clicks that would tell as much as these rewards do."""
    return float(totals[:, Counter.REWARD_SUM].sum()) / _size(totals)


def _size(totals: Totals | None) -> float:
    if totals is None:
        return 1.0
    total, squares = totals[:, Counter.REWARD_SUM].sum(), totals[:, Counter.REWARD_SQUARES].sum()
    return float(squares / total) if total > 0 and squares > 0 else 1.0
