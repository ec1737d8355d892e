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
_SOLVED_AT_ONCE = 64
_USERS_IN_CACHE = 1024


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
    size, width = len(precision), arms.shape[1]
    poisson, unit = users.shape[1] > size, np.float32(cells.typical_reward)

    def update(block: Array) -> tuple[Array, Array]:
        arm_evidence, totals = np.zeros_like(arms), np.zeros((3, width))
        for start in range(0, len(block), _USERS_IN_CACHE):
            some = block[start : start + _USERS_IN_CACHE]
            walk = some, cells.starts, cells.cells
            observed = np.empty(((cells.starts[some + 1] - cells.starts[some]).sum(), 2), "f")
            if poisson:
                _linearize(
                    *walk, users, arms, multiplicities(size), size, unit, observed, totals[2]
                )
            else:
                _copy(*walk, observed)
            observed *= np.float32(1 / noise)
            evidence, moments = np.zeros((2, len(some), width), np.float32)
            _gather(*walk, observed, size, arms, evidence)
            solve(evidence, precision, shifts(some), moments)
            # Telling the arms at once lets one pass over the log serve both sides.
            _scatter(*walk, observed, size, moments, arm_evidence)
            users[some] = moments[:, : users.shape[1]]
            totals[0] += moments.sum(0)
            totals[1] += np.einsum("ij,ij->j", moments, evidence)
        return arm_evidence, totals

    blocks = cells.sweep(which, update)
    evidence, totals = next(blocks)
    for more_evidence, more_totals in blocks:
        evidence += more_evidence
        totals += more_totals
    return evidence, totals


def solve(evidence: Array, precision: Array, shifts: Array, moments: Array) -> None:
    """Writes the posterior that each row of evidence and the prior give."""
    _solve(evidence, precision, shifts, _places(len(precision)), moments)


@kernel
def _solve(evidence: Array, precision: Array, shifts: Array, places: Array, moments: Array) -> None:
    """Inverts by Goodnight's sweep operator, on many small matrices side by side to vectorize."""
    size = len(precision)
    work = np.empty((places[-1, -1] + 1, _SOLVED_AT_ONCE))
    column, scaled = np.empty((size, _SOLVED_AT_ONCE)), np.empty((size, _SOLVED_AT_ONCE))
    for start in range(0, len(evidence), _SOLVED_AT_ONCE):
        lanes = min(_SOLVED_AT_ONCE, len(evidence) - start)
        rows, solved = evidence[start:], moments[start:]
        for i in range(size):
            for j in range(i, size):
                at = places[i, j]
                for lane in range(lanes):
                    work[at, lane] = precision[i, j] + rows[lane, at]
        for pivot in range(size):
            diagonal = places[pivot, pivot]
            for i in range(size):
                at = places[i, pivot]
                for lane in range(lanes):
                    column[i, lane] = -1.0 if i == pivot else work[at, lane]
                    scaled[i, lane] = column[i, lane] / work[diagonal, lane]
            for i in range(size):
                for j in range(i, size):
                    at, kept = places[i, j], (i != pivot) * (j != pivot) * 1.0
                    for lane in range(lanes):
                        work[at, lane] = kept * work[at, lane] - column[i, lane] * scaled[j, lane]
        # `work` now holds the covariance, negated.
        for i in range(size):
            for lane in range(lanes):
                column[i, lane] = np.float64(rows[lane, i]) + shifts[start + lane, i]
                scaled[i, lane] = 0.0
        for i in range(size):
            for j in range(size):
                at = places[i, j]
                for lane in range(lanes):
                    scaled[i, lane] -= work[at, lane] * column[j, lane]
        for i in range(size):
            for lane in range(lanes):
                solved[lane, i] = scaled[i, lane]
            for j in range(i, size):
                at = places[i, j]
                for lane in range(lanes):
                    solved[lane, at] = scaled[i, lane] * scaled[j, lane] - work[at, lane]


@kernel
def _copy(some: Array, starts: Array, cells: Array, observed: Array) -> None:
    """An observation is a weight, and a value times that weight."""
    at = 0
    for user in some:
        for cell in cells[starts[user] : starts[user + 1]]:
            observed[at, 0], observed[at, 1] = cell.pulls, cell.reward_sum
            at += 1


@kernel
def _linearize(
    some: Array,
    starts: Array,
    cells: Array,
    users: Array,
    arms: Array,
    multiplicities: Array,
    size: int,
    unit: np.float32,
    observed: Array,
    rates: Array,
) -> None:
    """Replaces each Poisson count by the Gaussian observation that fits it near the posterior."""
    zero, half = np.float32(0), np.float32(0.5)
    squares = np.empty_like(multiplicities)
    at, total, total_of_squares = 0, 0.0, 0.0
    for user in some:
        for k in range(len(squares)):
            squares[k] = multiplicities[k] * users[user, k]
        for cell in cells[starts[user] : starts[user + 1]]:
            arm, mean, square = np.uint32(cell.arm), zero, zero
            for k in range(size):
                mean += users[user, k] * arms[arm, k]
            for k in range(len(squares)):
                square += squares[k] * arms[arm, k]
            half_variance = min(half * (square - mean * mean), np.float32(2))
            log_rate = min(mean + half_variance, zero)
            expected = cell.pulls * np.exp(log_rate)
            total += expected
            total_of_squares += expected * np.exp(min(log_rate + half_variance / half, zero))
            # A full Newton step overshoots when a cell holds far more than was expected.
            weight = max(expected, half * (cell.reward_sum - unit))
            observed[at, 0] = weight
            observed[at, 1] = weight * (log_rate - half_variance) + cell.reward_sum - expected
            at += 1
    rates[0] += total
    rates[1] += total_of_squares


@kernel
def _gather(
    some: Array, starts: Array, cells: Array, observed: Array, size: int, arms: Array, out: Array
) -> None:
    is_mean = _ones_then_zeros(size, arms.shape[1])
    at = 0
    for place, user in enumerate(some):
        for cell in cells[starts[user] : starts[user + 1]]:
            arm, weight, value = np.uint32(cell.arm), observed[at, 0], observed[at, 1]
            for k in range(len(is_mean)):
                out[place, k] += (weight + is_mean[k] * (value - weight)) * arms[arm, k]
            at += 1


@kernel
def _scatter(
    some: Array, starts: Array, cells: Array, observed: Array, size: int, users: Array, out: Array
) -> None:
    is_mean = _ones_then_zeros(size, users.shape[1])
    at = 0
    for place, user in enumerate(some):
        for cell in cells[starts[user] : starts[user + 1]]:
            arm, weight, value = np.uint32(cell.arm), observed[at, 0], observed[at, 1]
            for k in range(len(is_mean)):
                out[arm, k] += (weight + is_mean[k] * (value - weight)) * users[place, k]
            at += 1


@kernel
def _ones_then_zeros(ones: int, width: int) -> Array:
    """Lets one vectorized loop treat means and products differently."""
    mask = np.empty(width, np.float32)
    for k in range(width):
        mask[k] = k < ones
    return mask
