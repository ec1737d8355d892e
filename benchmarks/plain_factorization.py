"""The peer for ratings: a biased matrix factorization, fitted by alternating least squares."""

from itertools import product

import numpy as np
from scipy import sparse

RANKS = (2, 5, 14, 30)
PENALTIES = (2, 5, 8, 11, 14, 18, 25)
BIAS_PENALTIES = (2, 5, 15)
SWEEPS = 12


def fit(user, arm, rating, shape, rank, penalty, bias_penalty, rng):
    """Users by arms: every predicted rating."""
    counts = sparse.csr_array((np.ones(len(user)), (user, arm)), shape)
    sums = sparse.csr_array((rating - rating.mean(), (user, arm)), shape)
    penalties = np.diag([bias_penalty] + [penalty] * rank)
    # The first column holds the biases.
    arms = np.c_[np.zeros(shape[1]), rng.normal(0, 0.1, (shape[1], rank))]
    for _ in range(SWEEPS):
        users = _solve(counts, sums, arms, penalties)
        arms = _solve(counts.T, sums.T, users, penalties)
    predictions = rating.mean() + users[:, :1] + arms[:, 0] + users[:, 1:] @ arms[:, 1:].T
    return predictions.clip(rating.min(), rating.max())


def _solve(counts, sums, others, penalties):
    design = np.c_[np.ones(len(others)), others[:, 1:]]
    products = (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)
    grams = (counts @ products).reshape(-1, *penalties.shape) + penalties
    targets = sums @ design - counts @ (others[:, :1] * design)
    return np.linalg.solve(grams, targets[..., None])[..., 0]


def tune(user, arm, rating, shape, rng):
    """The rank and the two penalties that best predict a tenth of the rows from the rest."""
    held = rng.random(len(user)) < 0.1

    def error(settings):
        predictions = fit(user[~held], arm[~held], rating[~held], shape, *settings, rng)
        return np.mean((predictions[user[held], arm[held]] - rating[held]) ** 2)

    return min(product(RANKS, PENALTIES, BIAS_PENALTIES), key=error)
