"""The inner loops of the variational factorization.

A user or an arm is a vector of `size` numbers with a Gaussian posterior. Its *moments* are a row:
the mean, then the upper triangle of the expected outer product. Its *evidence* is a row of the same
shape: the weighted sum of the moments of everything that it met.
"""

import numpy as np

from upperhand.factorization.cells import Array, kernel

_VECTOR_LANES = 8


def row_width(size: int) -> int:
    width = size + size * (size + 1) // 2
    return width + -width % _VECTOR_LANES


def outer_products(moments: Array, size: int) -> Array:
    """The full symmetric matrices that rows of moments hold."""
    upper = np.zeros((size, size), np.intp)
    upper[np.triu_indices(size)] = size + np.arange(size * (size + 1) // 2)
    return moments[..., np.maximum(upper, upper.T)]


def to_moments(means: Array, covariance: Array) -> Array:
    size = means.shape[1]
    first, second = np.triu_indices(size)
    moments = np.zeros((len(means), row_width(size)), np.float32)
    moments[:, :size] = means
    products = means[:, first] * means[:, second] + covariance[first, second]
    moments[:, size : size + len(first)] = products
    return moments


@kernel
def _solve(evidence: Array, precision: Array, pull: Array, work: Array, moments: Array) -> None:
    """Prior and evidence give the posterior: Gauss-Jordan elimination, in place."""
    size = len(pull)
    at = size
    for i in range(size):
        for j in range(i, size):
            work[i, j] = work[j, i] = precision[i, j] + evidence[at]
            at += 1
    pivot_row = work[size]
    for pivot in range(size):
        scale = 1.0 / work[pivot, pivot]
        work[pivot, pivot] = 1.0
        for j in range(size):
            pivot_row[j] = work[pivot, j] * scale
        for i in range(size):
            factor = work[i, pivot]
            work[i, pivot] = 0.0
            for j in range(size):
                work[i, j] -= factor * pivot_row[j]
        for j in range(size):
            work[pivot, j] = pivot_row[j]
    for i in range(size):
        mean = 0.0
        for j in range(size):
            mean += work[i, j] * (np.float64(evidence[j]) + pull[j])
        moments[i] = mean
    at = size
    for i in range(size):
        for j in range(i, size):
            moments[at] = work[i, j] + moments[i] * moments[j]
            at += 1


@kernel
def update_arms(evidence: Array, precision: Array, pulls: Array, moments: Array) -> None:
    work = np.empty((len(precision) + 1, len(precision)))
    for arm in range(len(evidence)):
        _solve(evidence[arm], precision, pulls[arm], work, moments[arm])


@kernel
def _linearize(
    cells: Array, user: Array, arms: Array, twice: Array, size: int, weights: Array, targets: Array
) -> None:
    """Replaces each Poisson count by the Gaussian observation that fits it near the posterior."""
    doubled = twice[1]
    for k in range(len(doubled)):
        doubled[k] = twice[0, k] * user[k]
    for index in range(len(cells)):
        cell = cells[index]
        mean = square = np.float32(0)
        for k in range(size):
            mean += user[k] * arms[cell.arm, k]
        for k in range(len(doubled)):
            square += doubled[k] * arms[cell.arm, k]
        half_variance = min(np.float32(0.5) * (square - mean * mean), np.float32(2))
        log_rate = min(mean + half_variance, np.float32(0))
        expected = cell.pulls * np.exp(log_rate)
        # A full Newton step overshoots when a cell holds far more than was expected.
        weights[index] = max(expected, np.float32(0.5) * (cell.reward_sum - np.float32(1)))
        targets[index] = weights[index] * (log_rate - half_variance) + cell.reward_sum - expected


@kernel
def update_users(
    block: Array,
    starts: Array,
    all_cells: Array,
    arms: Array,
    noise: float,
    multiplicative: bool,
    precision: Array,
    pulls: Array,
    twice: Array,
    users: Array,
    arm_evidence: Array,
    totals: Array,
) -> None:
    """Updates each user of the block, and passes the new moments on to the arms that it met.

    `totals` gets the sum of the users' moments, and the sum of their moments times their evidence.
    `users` may be too narrow for more than the means, if the model is not multiplicative.
    """
    size, width = len(precision), arms.shape[1]
    work = np.empty((size + 1, size))
    weights, targets = np.empty(len(arms), np.float32), np.empty(len(arms), np.float32)
    evidence, moments = np.zeros(width, np.float32), np.zeros(width, np.float32)
    trust = np.float32(1 / noise)
    for user in block:
        cells = all_cells[starts[user] : starts[user + 1]]
        if multiplicative:
            _linearize(cells, users[user], arms, twice, size, weights, targets)
        else:
            for index in range(len(cells)):
                weights[index], targets[index] = cells[index].pulls, cells[index].reward_sum
        for k in range(width):
            evidence[k] = 0
        for index in range(len(cells)):
            arm, weight, target = cells[index].arm, weights[index] * trust, targets[index] * trust
            for k in range(width):
                evidence[k] += (target if k < size else weight) * arms[arm, k]
        _solve(evidence, precision, pulls[user], work, moments)
        for index in range(len(cells)):
            arm, weight, target = cells[index].arm, weights[index] * trust, targets[index] * trust
            for k in range(width):
                arm_evidence[arm, k] += (target if k < size else weight) * moments[k]
        for k in range(users.shape[1]):
            users[user, k] = moments[k]
        for k in range(width):
            totals[0, k] += moments[k]
            totals[1, k] += moments[k] * evidence[k]
