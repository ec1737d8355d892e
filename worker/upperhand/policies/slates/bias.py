"""How much a place earns, apart from the arms that were put there. It needs nothing but numpy.

A pull's expected reward is its arm's rate times its place's bias. The rates have a Gamma prior and
are integrated out, so that an arm's lucky start, which earns it a better place, is not believed.
"""

import numpy as np

from upperhand.policies.inputs import Counter, Floats, Placement, Totals
from upperhand.policies.pooling import USUAL_SHAPE, likeliest_shape

FIRST_GUESS = -0.5  # with no data, the bias is the position to this power
STEP_DOUBT = 0.5  # the standard deviation of that guess at the log of one place over the next
# A pull keeps the bias of its own time, which was less well known, so today's doubt is raised.
UNDERSTATED = 1.5


def position_bias(pulls: Floats, rewards: Floats, totals: Totals | None = None) -> Floats:
    """What a pull earns at each place, relative to the first. Both arrays are [places, arms].

    Where a model serves, a pull counts as its affinity. Rewards are clicks, unless the
    experiment's `totals` are given to show how large one is.
    """
    return _fit(pulls, rewards / _size(totals), _first_guess(len(pulls)))[0]


def placement_of(by_place: Floats, totals: Totals, ratings: bool = False) -> Placement:
    """From the counters of each place, [places, arms, len(Counter)], whose exposure has no bias.

    Imported history has a bias of its own, which is the first guess at the live one. A place
    sways whether someone rates an arm but not the rating, so ratings have none.
    """
    counters, (places, arms, _) = by_place.transpose(2, 0, 1), by_place.shape
    reach = _reach(counters[Counter.SELECTIONS], counters[Counter.SHOWN])
    if ratings:
        return Placement(np.ones(places), reach, np.zeros(arms), np.ones(arms))
    imported, rewards, squares = counters[Counter.IMPORTED_PULLS :]
    size = squares.sum() / rewards.sum() if rewards.sum() > 0 else 1.0
    guess, _ = _fit(imported, rewards / size, _first_guess(places))
    history = 1.0 + (guess - 1.0) @ imported / np.maximum(totals[:, Counter.IMPORTED_PULLS], 1.0)

    pulls = np.maximum(counters[Counter.EXPOSURE], 0.0)
    bias, covariance = _fit(pulls, counters[Counter.REWARD_SUM] / _size(totals), guess)
    shares = pulls * bias[:, None] / (bias @ pulls + 1e-9)
    doubt = UNDERSTATED * (shares * (covariance @ shares)).sum(axis=0)
    return Placement(bias, reach, np.maximum(doubt, 0.0), history)


def _reach(selections: Floats, shown: Floats) -> Floats:
    in_view = (shown.sum(axis=1) + 1e-9) / (selections.sum(axis=1) + 1e-9)
    average = (shown.sum() + 1e-9) / (selections.sum() + 1e-9)
    relative: Floats = (in_view @ selections / average + 1e-9) / (selections.sum(axis=0) + 1e-9)
    return relative


def _first_guess(places: int) -> Floats:
    return np.arange(1.0, places + 1) ** FIRST_GUESS


def _fit(pulls: Floats, clicks: Floats, guess: Floats) -> tuple[Floats, Floats]:
    """The bias, and the covariance of its logarithm."""
    place, clicks = np.arange(len(pulls)), np.maximum(clicks, 0.0) * (pulls > 0)
    if len(pulls) == 1 or not clicks.any():
        return guess, STEP_DOUBT**2 * np.minimum.outer(place, place)
    pulled = (pulls > 0).any(axis=0)
    pulls = np.maximum(pulls[:, pulled], 0.0)
    by_place, by_arm = clicks.sum(axis=1), clicks.sum(axis=0)[pulled]
    steps = np.diff(np.eye(len(pulls)), axis=0)
    prior = steps.T @ steps / STEP_DOUBT**2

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
            before, shape = shape, likeliest_shape(by_arm, due)
            if shape == before:
                break
    relative = np.eye(len(pulls)) - (place == 0)
    return guess * np.exp(logs - logs[0]), relative @ np.linalg.solve(curvature, relative.T)


def clicks_in(totals: Totals) -> float:
    """The number of clicks that would tell as much as these rewards do."""
    return float(totals[:, Counter.REWARD_SUM].sum()) / _size(totals)


def _size(totals: Totals | None) -> float:
    if totals is None:
        return 1.0
    total, squares = totals[:, Counter.REWARD_SUM].sum(), totals[:, Counter.REWARD_SQUARES].sum()
    return float(squares / total) if total > 0 and squares > 0 else 1.0
