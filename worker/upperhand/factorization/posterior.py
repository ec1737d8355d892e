"""The inner loops of the variational factorization.

A user or an arm is a vector of `size` numbers with a Gaussian posterior. Its *moments* are a row:
the mean, then the upper triangle of the expected outer product. Its *evidence* is a row of the same
shape: a weighted sum of the moments of everything that it met.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from upperhand.factorization.cells import Array, Cells, kernel

_VECTOR_LANES = 8


def to_moments(means: Array, covariance: Array) -> Array:
    size = means.shape[1]
    first, second = np.triu_indices(size)
    width = size + len(first)
    moments = np.zeros((len(means), width + -width % _VECTOR_LANES), np.float32)
    moments[:, :size] = means
    moments[:, size:width] = means[:, first] * means[:, second] + covariance[first, second]
    return moments


def outer_products(moments: Array, size: int) -> Array:
    """The full symmetric matrix that a row of moments holds."""
    products: Array = moments[_places(size)]
    return products


@cache
def multiplicities(size: int) -> Array:
    """How many entries of the outer product each of the moments stands for."""
    row: Array = to_moments(np.zeros((1, size)), 2 - np.eye(size))[0]
    return row


@cache
def _places(size: int) -> Array:
    upper = np.zeros((size, size), np.intp)
    upper[np.triu_indices(size)] = size + np.arange(size * (size + 1) // 2)
    places: Array = np.maximum(upper, upper.T)
    return places


def sweep_users(
    cells: Cells,
    which: Array,
    users: Array,
    arms: Array,
    noise: float,
    precision: Array,
    shifts: Callable[[Array], Array],
) -> tuple[Array, Array]:
    """Updates the posteriors of `which` in `users`, and returns the arms' evidence and totals.

    If `users` has room for means alone the rewards are Gaussian, else Poisson. `shifts` gives the
    prior's precision times its mean, for a block of users. The totals are three rows of sums: of
    the users' moments, of their moments times their evidence, and of the rates and squared rates.
    """
    counts = multiplicities(len(precision))

    def update(block: Array) -> tuple[Array, Array]:
        evidence, totals = np.zeros_like(arms), np.zeros((3, arms.shape[1]))
        given = block, cells.starts, cells.cells, arms, noise, precision, shifts(block), counts
        _update_users(*given, users, evidence, totals)
        return evidence, totals

    blocks = cells.sweep(which, update)
    evidence, totals = next(blocks)
    for more_evidence, more_totals in blocks:
        evidence += more_evidence
        totals += more_totals
    return evidence, totals


@kernel
def _solve(evidence: Array, precision: Array, shift: Array, work: Array, moments: Array) -> None:
    """Prior and evidence give the posterior: Gauss-Jordan elimination, in place."""
    size = len(shift)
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
            mean += work[i, j] * (np.float64(evidence[j]) + shift[j])
        moments[i] = mean
    at = size
    for i in range(size):
        for j in range(i, size):
            moments[at] = work[i, j] + moments[i] * moments[j]
            at += 1


@kernel
def update_arms(evidence: Array, precision: Array, shifts: Array, moments: Array) -> None:
    work = np.empty((len(precision) + 1, len(precision)))
    for arm in range(len(evidence)):
        _solve(evidence[arm], precision, shifts[arm], work, moments[arm])


@kernel
def _linearize(
    cells: Array, means: Array, squares: Array, arms: Array, observed: Array, rates: Array
) -> None:
    """Replaces each Poisson count by the Gaussian observation that fits it near the posterior."""
    zero, half, one = np.float32(0), np.float32(0.5), np.float32(1)
    total = total_of_squares = zero
    for index in range(len(cells)):
        cell = cells[index]
        mean = square = zero
        for k in range(len(means)):
            mean += means[k] * arms[cell.arm, k]
        for k in range(len(squares)):
            square += squares[k] * arms[cell.arm, k]
        half_variance = min(half * (square - mean * mean), np.float32(2))
        log_rate = min(mean + half_variance, zero)
        expected = cell.pulls * np.exp(log_rate)
        total += expected
        total_of_squares += expected * np.exp(min(log_rate + half_variance + half_variance, zero))
        # A full Newton step overshoots when a cell holds far more than was expected.
        weight = max(expected, half * (cell.reward_sum - one))
        observed[index, 0] = weight
        observed[index, 1] = weight * (log_rate - half_variance) + cell.reward_sum - expected
    rates[0] += total
    rates[1] += total_of_squares


@kernel
def _update_users(
    block: Array,
    starts: Array,
    all_cells: Array,
    arms: Array,
    noise: float,
    precision: Array,
    shifts: Array,
    multiplicities: Array,
    users: Array,
    arm_evidence: Array,
    totals: Array,
) -> None:
    """Solves each user and at once tells the arms that it met, so one pass serves both sides."""
    size, width = len(precision), arms.shape[1]
    work = np.empty((size + 1, size))
    observed = np.empty((len(arms), 2), np.float32)  # a weight, and the value times that weight
    evidence, moments = np.zeros(width, np.float32), np.zeros(width, np.float32)
    trust = np.float32(1 / noise)
    for place, user in enumerate(block):
        cells = all_cells[starts[user] : starts[user + 1]]
        if users.shape[1] > size:
            for k in range(width):
                moments[k] = multiplicities[k] * users[user, k]
            _linearize(cells, users[user, :size], moments, arms, observed, totals[2])
        else:
            for index in range(len(cells)):
                observed[index, 0], observed[index, 1] = cells[index].pulls, cells[index].reward_sum
        for k in range(width):
            evidence[k] = 0
        for index in range(len(cells)):
            arm, weight, value = cells[index].arm, observed[index, 0], observed[index, 1]
            for k in range(width):
                evidence[k] += (value if k < size else weight) * trust * arms[arm, k]
        _solve(evidence, precision, shifts[place], work, moments)
        for index in range(len(cells)):
            arm, weight, value = cells[index].arm, observed[index, 0], observed[index, 1]
            for k in range(width):
                arm_evidence[arm, k] += (value if k < size else weight) * trust * moments[k]
        for k in range(users.shape[1]):
            users[user, k] = moments[k]
        for k in range(width):
            totals[0, k] += moments[k]
            totals[1, k] += moments[k] * evidence[k]
