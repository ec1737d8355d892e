"""A Bayesian factorization that learns its own priors, and so has nothing to tune.

Every user and arm has a Gaussian posterior (variational Bayes). Ratings are Gaussian around the
product of the two vectors; clicks and amounts are Poisson around its exponential. Dimensions that
the log does not support shrink to nothing.
"""

from dataclasses import replace

import numpy as np

from upperhand.factorization import posterior
from upperhand.factorization.cells import Array, Cells
from upperhand.factorization.method import Term
from upperhand.factorization.priors import Prior

# A user is (1, its level, tastes...) and an arm is (its level, 1, traits...).
_USERS_CONSTANT, _ARMS_CONSTANT = 0, 1
_LEVELS = 2

# A dimension that has shrunk never comes back. So the first sweeps understate the noise and hold
# the priors wide, which gives weak tastes time to show.
_WARMUP_SWEEPS, _WARMUP_NOISE = 12, 0.6
_SWEEPS, _SWEEPS_WITHOUT_TASTES = 30, 10
_FEW_CELLS = 30_000  # Below this, sweeps are cheap and each moves the priors less.
_LEAST_NOISE = 1e-3  # This is a share of the rewards' whole variance.
_NEGLIGIBLE_VARIANCE = 2e-3  # A dimension with less than this share of the spread is dropped.
_USERS_AT_ONCE = 32_768


class Factorization:
    """The posteriors of all users and arms, and the priors that they share."""

    def __init__(
        self, cells: Cells, rank: int, multiplicative: bool, rng: np.random.Generator
    ) -> None:
        self._size, self._multiplicative = rank + _LEVELS, multiplicative
        mean = max(cells.mean, 0.5 / cells.pulls)
        variance = max(cells.variance, (_LEAST_NOISE * mean) ** 2)
        self._noise = variance / mean if multiplicative else variance
        self._least_noise = _LEAST_NOISE * self._noise
        self._spread = 1.0 if multiplicative else variance
        self._warmup_sweeps = _WARMUP_SWEEPS if rank else 0
        self._sweeps = 0

        doubt = 5 * self._noise / mean if multiplicative else 5
        arm_means = (cells.arm_reward_sums + doubt * mean) / (cells.arm_pulls + doubt)
        link = np.log if multiplicative else np.asarray
        levels = np.full(_LEVELS, self._spread / 6)
        traits = 0.3 * self._spread / np.arange(1, rank + 1)
        users, arms = len(cells.user_pulls), len(cells.arm_pulls)
        self._user_prior = Prior(users, _USERS_CONSTANT, 0, np.r_[levels, np.ones(rank)])
        self._arm_prior = Prior(arms, _ARMS_CONSTANT, float(link(mean)), np.r_[levels, traits])

        start = np.c_[link(arm_means), np.ones(arms), rng.normal(0, traits**0.5, (arms, rank))]
        self._arms = posterior.to_moments(start, np.zeros((self._size, self._size)))
        self._users = np.tile(self._unknown_user(), (users, 1))
        self._known_users = self._known_arms = np.zeros(0, np.intp)

    def fit(
        self,
        cells: Cells,
        user_covariates: Array | None = None,
        arm_covariates: Array | None = None,
    ) -> Term:
        """Resumes from the last fit, if there was one."""
        for prior, covariates, known, moments in (
            (self._user_prior, user_covariates, self._known_users, self._users),
            (self._arm_prior, arm_covariates, self._known_arms, self._arms),
        ):
            prior.use(covariates, known, moments[known, : self._size])
        for stride in self._schedule(cells):
            self._sweep(cells, np.ascontiguousarray(cells.users[::stride]))
        self._users[cells.user_pulls == 0] = self._unknown_user()
        self._known_users, self._known_arms = cells.users, np.flatnonzero(cells.arm_pulls)
        return self._term(cells)

    def _schedule(self, cells: Cells) -> list[int]:
        """For each sweep, one user in how many takes part. Arms settle on a sample of the users."""
        sweeps = _SWEEPS if self._warmup_sweeps else _SWEEPS_WITHOUT_TASTES
        sweeps *= 2 if len(cells.cells) < _FEW_CELLS else 1
        stride = cells.stride
        # A Gaussian user is solved in one sweep; a Poisson user takes a Newton step in each.
        last = [1] * (3 if self._multiplicative else 1)
        if self._sweeps:
            return [1] * (sweeps // 4) if stride == 1 else last[:2]
        if stride == 1:
            return [1] * sweeps
        return [stride] * (sweeps // 2) + [max(stride // 4, 1)] * max(len(last), 2) + last

    def _unknown_user(self) -> Array:
        moments = posterior.to_moments(self._user_prior.mean, self._user_prior.covariance)
        return moments if self._multiplicative else moments[:, : self._size]

    def _sweep(self, cells: Cells, users: Array) -> None:
        size, warming_up = self._size, self._sweeps < self._warmup_sweeps
        noise = self._noise * (_WARMUP_NOISE if warming_up else 1)
        prior = self._user_prior
        evidence, totals = posterior.sweep_users(
            cells, users, self._users, self._arms, noise, prior.precision(), prior.shifts
        )
        prior = self._arm_prior
        posterior.solve(evidence, prior.precision(), prior.shifts(slice(None)), self._arms)
        self._sweeps += 1
        if warming_up:
            return
        self._learn_noise(cells, users, totals)
        outer_sum = posterior.outer_products(totals[0], size)
        self._user_prior.learn(users, self._users[users, :size], outer_sum)
        met = np.flatnonzero(evidence[:, size])
        outer_sum = posterior.outer_products(self._arms[met].sum(0, np.float64), size)
        prior.learn(met, self._arms[met, :size], outer_sum)

    def _learn_noise(self, cells: Cells, users: Array, totals: Array) -> None:
        squares = float(cells.user_square_sums[users].sum())
        if self._multiplicative:
            # Variance over mean. A click cannot exceed 1, so it varies less than a Poisson count.
            rates, squared_rates = totals[2, :2]
            noise = max(squares - squared_rates, 0.1 * squares) / rates if squares else self._noise
        else:
            size = self._size
            explained = 2 * totals[1, :size].sum() - totals[1] @ posterior.multiplicities(size)
            noise = (squares - self._noise * explained) / cells.user_pulls[users].sum()
        self._noise = max(float(noise), self._least_noise)

    def _term(self, cells: Cells) -> Term:
        """The posterior, in as few columns as hold it."""
        size = self._size
        arms = self._arms[:, :size].astype(np.float64)
        sampled = self._users[cells.users[:: cells.stride], 1:size].astype(np.float64)
        offsets = sampled - sampled.mean(0)
        scatter = offsets.T @ offsets / len(offsets) + self._user_prior.covariance[1:, 1:]
        root = np.linalg.cholesky(scatter)
        traits = arms[:, 1:] @ root
        met = traits[self._known_arms]
        variances, axes = np.linalg.eigh(met.T @ met / len(met))
        axes = axes[:, ~(variances < _NEGLIGIBLE_VARIANCE * self._spread)]
        traits = traits @ axes
        projection = np.zeros((size, axes.shape[1]), np.float32)
        projection[1:] = np.linalg.solve(root.T, axes)
        centre = np.r_[1, sampled.mean(0)]

        # Doubt about a rate raises its expectation, exp(mean + variance / 2), and so gets explored.
        first, second = np.triu_indices(axes.shape[1] if self._multiplicative else 0)
        halves = traits[:, first] * traits[:, second] * np.where(first == second, 0.5, 1)
        products = np.zeros((self._users.shape[1], len(first)), np.float32)
        if self._multiplicative:
            places = posterior.outer_products(np.arange(len(products)), size)
            np.add.at(products, places, projection[:, None, first] * projection[None, :, second])
        users = np.empty((len(self._users), axes.shape[1] + len(first)), np.float32)
        for start in range(0, len(users), _USERS_AT_ONCE):
            moments = self._users[start : start + _USERS_AT_ONCE]
            means = moments[:, :size] @ projection
            covariances = moments @ products - means[:, first] * means[:, second]
            users[start : start + len(means)] = np.c_[means - centre @ projection, covariances]
        term = Term.of(arms @ centre, users, np.c_[traits, halves], cells)
        return replace(term, doubts=len(first))
