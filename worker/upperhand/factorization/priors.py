"""The Gaussian prior of all users, or of all arms, learned from their posteriors."""

import numpy as np

from upperhand.factorization.cells import Array

_CERTAIN = 1e15
_FIRST_GUESS_WORTH = 5.0  # The first guess weighs as much as this many users or arms.
_LEAST_SHARE_OF_FIRST_GUESS = 1e-4
_RIDGE = 10.0


class Prior:
    """Vectors scatter around a linear function of their covariates. One entry is always 1."""

    def __init__(self, count: int, constant: int, level: float, variances: Array) -> None:
        self._constant = constant
        self._covariates: Array = np.ones((count, 1), np.float32)
        self._slopes: Array = np.zeros((1, len(variances)))
        self._slopes[0, constant], self._slopes[0, 1 - constant] = 1, level
        self.covariance = np.diag(variances)
        self.covariance[constant] = 0
        self._first_guess = self.covariance.copy()

    @property
    def mean(self) -> Array:
        """The prior's mean where all covariates are 0."""
        return self._slopes[:1]

    def use(self, covariates: Array | None, known: Array, means: Array) -> None:
        """Takes new covariates, and fits them to the posterior means of those already `known`."""
        ones = self._covariates[:, :1]
        self._covariates = ones if covariates is None else np.hstack([ones, covariates], dtype="f")
        if len(known):
            self._regress(known, means)

    def precision(self) -> Array:
        covariance = self.covariance.copy()
        covariance[self._constant] = covariance[:, self._constant] = 0
        covariance[self._constant, self._constant] = 1 / _CERTAIN
        return np.linalg.inv(covariance)

    def shifts(self, which: Array | slice) -> Array:
        """The precision times the mean, for each of `which`."""
        slopes = (self._slopes @ self.precision()).astype(np.float32)
        shifts: Array = self._covariates[which, : len(slopes)] @ slopes
        return shifts

    def learn(self, which: Array, means: Array, outer_sum: Array) -> None:
        scatter = outer_sum - self._regress(which, means)
        scatter += _FIRST_GUESS_WORTH * self._first_guess
        self.covariance = scatter / (len(which) + _FIRST_GUESS_WORTH)
        self.covariance += _LEAST_SHARE_OF_FIRST_GUESS * self._first_guess

    def _regress(self, which: Array, means: Array) -> Array:
        """Sets the slopes, and returns the scatter that they explain."""
        covariates = self._covariates[which].astype(np.float64)
        gram, cross = covariates.T @ covariates, covariates.T @ means
        penalty = np.diag([0.0] + [_RIDGE] * (len(gram) - 1))
        self._slopes = np.linalg.solve(gram + penalty, cross)
        explained: Array = cross.T @ self._slopes
        return explained
