"""A Bayesian factorization that learns its own priors, and so has nothing to tune.

Every user and arm has a Gaussian posterior (variational Bayes). Ratings are Gaussian around the
product of the two vectors; clicks and amounts are Poisson around its exponential.
"""

from dataclasses import dataclass

import numpy as np

from upperhand.factorization import posterior
from upperhand.factorization.cells import Array, Cells
from upperhand.factorization.settings import Diverged
from upperhand.factorization.terms import Term

# A user is (1, its level, tastes...) and an arm is (its level, 1, traits...).
_USERS_CONSTANT, _ARMS_CONSTANT = 0, 1
_LEVELS = 2

_CERTAIN = 1e9
_SWEEPS_BEFORE_PRIORS_MOVE = 4
_PRIOR_STRENGTH = 2.0
_LEAST_NOISE = 1e-4
_NEGLIGIBLE_VARIANCE = 2e-3  # of a dimension of taste, as a share of the expected variance
_USERS_AT_ONCE = 32_768


@dataclass
class _Prior:
    """Vectors scatter around a linear function of their covariates, the first of which is 1."""

    constant: int
    slopes: Array
    covariance: Array
    first_guess: Array

    @classmethod
    def guess(cls, constant: int, level: float, variances: Array) -> "_Prior":
        slopes = np.zeros((1, len(variances)))
        slopes[0, constant], slopes[0, 1 - constant] = 1, level
        variances[constant] = 0
        return cls(constant, slopes, np.diag(variances), np.diag(variances))

    def means(self, covariates: Array) -> Array:
        means: Array = covariates[:, : len(self.slopes)] @ self.slopes.astype(np.float32)
        return means

    def precision(self) -> Array:
        covariance = self.covariance.copy()
        covariance[self.constant] = covariance[:, self.constant] = 0
        covariance[self.constant, self.constant] = 1 / _CERTAIN
        return np.linalg.inv(covariance)

    def pulls(self, covariates: Array) -> Array:
        slopes = (self.slopes @ self.precision()).astype(np.float32)
        pulls: Array = covariates[:, : len(slopes)] @ slopes
        return pulls

    def learn(self, covariates: Array, means: Array, outer_sum: Array, ridge: float) -> None:
        covariates = covariates.astype(np.float64)
        gram, cross = covariates.T @ covariates, covariates.T @ means
        penalty = np.diag([0.0] + [ridge] * (len(gram) - 1))
        self.slopes = np.linalg.solve(gram + penalty, cross)
        scatter = outer_sum - cross.T @ self.slopes + _PRIOR_STRENGTH * self.first_guess
        self.covariance = scatter / (len(means) + _PRIOR_STRENGTH) + 1e-4 * self.first_guess


RIDGE = 30.0
SWEEPS = 30


class Factorization:
    def __init__(
        self, cells: Cells, rank: int, multiplicative: bool, rng: np.random.Generator
    ) -> None:
        self.size, self.multiplicative = rank + _LEVELS, multiplicative
        mean = max(cells.mean, 0.5 / max(cells.pulls, 1))
        variance = max(
            cells.user_square_sums.sum() / max(cells.pulls, 1) - mean**2, _LEAST_NOISE * mean
        )
        self.noise = variance / mean if multiplicative else variance
        self.spread = 1.0 if multiplicative else variance
        level = np.log(mean) if multiplicative else mean
        levels = [self.spread / 6] * _LEVELS
        traits = np.full(rank, self.spread / 2 / max(rank, 1))
        self.user_prior = _Prior.guess(_USERS_CONSTANT, 0, np.r_[levels, np.ones(rank)])
        self.arm_prior = _Prior.guess(_ARMS_CONSTANT, level, np.r_[levels, traits])

        arms = np.tile(self.arm_prior.slopes, (len(cells.arm_pulls), 1))
        doubt = 5 * self.noise / mean if multiplicative else 5
        arm_means = (cells.arm_reward_sums + doubt * mean) / (cells.arm_pulls + doubt)
        arms[:, 0] = np.log(arm_means) if multiplicative else arm_means
        arms[:, _LEVELS:] = rng.normal(size=(len(arms), rank)) * np.sqrt(traits)
        self.arms = posterior.to_moments(arms, np.zeros((self.size, self.size)))
        stranger = self._stranger()
        self.users = np.tile(stranger, (len(cells.user_pulls), 1))
        self.sweeps = 0

    def fit(
        self,
        cells: Cells,
        user_covariates: Array | None = None,
        arm_covariates: Array | None = None,
    ) -> Term:
        user_covariates = _with_ones(user_covariates, len(self.users))
        arm_covariates = _with_ones(arm_covariates, len(self.arms))
        for stride in self._schedule(cells):
            self._sweep(cells, cells.users[::stride], user_covariates, arm_covariates)
        self.users[cells.user_pulls == 0] = self._stranger()
        return self._term(cells)

    def _schedule(self, cells: Cells) -> list[int]:
        """For each sweep, one user in how many takes part. Arms settle on a sample of the users."""
        sweeps = SWEEPS
        enough = max(300_000, 60 * len(self.arms))
        stride = min(len(cells.cells) // enough, len(cells.users) // 1000)
        if stride < 2:
            return [1] * (sweeps // 3 if self.sweeps else sweeps)
        if self.sweeps:
            return [1] * (1 + self.multiplicative)
        return (
            [stride] * (sweeps // 2) + [max(stride // 4, 1)] * 3 + [1] * (1 + self.multiplicative)
        )

    def _stranger(self) -> Array:
        prior = self.user_prior
        moments = posterior.to_moments(prior.slopes[:1], prior.covariance)
        return moments if self.multiplicative else moments[:, : self.size]

    def _sweep(
        self, cells: Cells, users: Array, user_covariates: Array, arm_covariates: Array
    ) -> None:
        size, width = self.size, self.arms.shape[1]
        precision, pulls = self.user_prior.precision(), self.user_prior.pulls(user_covariates)
        # An entry off the diagonal stands for two.
        twice = posterior.to_moments(np.zeros((2, size)), 2 - np.eye(size))

        def update(block: Array) -> tuple[Array, Array]:
            evidence, totals = np.zeros_like(self.arms), np.zeros((2, width))
            posterior.update_users(
                np.ascontiguousarray(block),
                cells.starts,
                cells.cells,
                self.arms,
                self.noise,
                self.multiplicative,
                precision,
                pulls,
                twice.copy(),
                self.users,
                evidence,
                totals,
            )
            return evidence, totals

        blocks = cells.sweep(users, update)
        evidence, totals = next(blocks)
        for more_evidence, more_totals in blocks:
            evidence += more_evidence
            totals += more_totals
        prior = self.arm_prior
        posterior.update_arms(evidence, prior.precision(), prior.pulls(arm_covariates), self.arms)
        if not np.isfinite(self.arms).all():
            raise Diverged("the factorization diverged")

        self.sweeps += 1
        if not self.multiplicative:
            pulls_seen = float(cells.user_pulls[users].sum())
            explained = self.noise * (2 * totals[1, :size].sum() - totals[1] @ twice[0])
            square_sum = float(cells.user_square_sums[users].sum())
            self.noise = max((square_sum - explained) / pulls_seen, _LEAST_NOISE)
        if self.sweeps > _SWEEPS_BEFORE_PRIORS_MOVE or size == _LEVELS:
            outer_sum = posterior.outer_products(totals[0], size)
            self.user_prior.learn(
                user_covariates[users], self.users[users, :size], outer_sum, RIDGE
            )
            met = evidence[:, size] > 0
            outer_sum = posterior.outer_products(self.arms[met].sum(0, np.float64), size)
            prior.learn(arm_covariates[met], self.arms[met, :size], outer_sum, RIDGE)

    def _term(self, cells: Cells) -> Term:
        """The posterior in as few columns as hold it."""
        size = self.size
        arms = self.arms[:, :size].astype(np.float64)
        sampled = self.users[cells.users[:: len(cells.users) // 20_000 + 1], :size]
        centre = sampled.mean(0, np.float64)
        offsets = sampled[:, 1:] - centre[1:]
        scatter = offsets.T @ offsets / len(offsets) + self.user_prior.covariance[1:, 1:]
        root = np.linalg.cholesky(scatter)
        traits = arms[:, 1:] @ root
        met = traits[cells.arm_pulls > 0]
        variances, axes = np.linalg.eigh(met.T @ met / len(met))
        axes = axes[:, variances > _NEGLIGIBLE_VARIANCE * self.spread]
        traits = traits @ axes
        projection = np.zeros((size, axes.shape[1]))
        projection[1:] = np.linalg.solve(root.T, axes)

        first, second = np.triu_indices(axes.shape[1] if self.multiplicative else 0)
        # A rate's expectation grows with the doubt about it: exp(mean + variance / 2).
        halves = traits[:, first] * traits[:, second] * np.where(first == second, 0.5, 1)
        products = np.zeros((self.users.shape[1], len(first)), np.float32)
        if self.multiplicative:
            places = posterior.outer_products(np.arange(len(products)), size)
            np.add.at(products, places, projection[:, None, first] * projection[None, :, second])
        users = np.empty((len(self.users), axes.shape[1] + len(first)), np.float32)
        for start in range(0, len(users), _USERS_AT_ONCE):
            moments = self.users[start : start + _USERS_AT_ONCE]
            means = moments[:, :size] @ projection.astype(np.float32)
            covariances = moments @ products - means[:, first] * means[:, second]
            users[start : start + len(means)] = np.c_[means - centre @ projection, covariances]
        return Term(arms @ centre, users, np.c_[traits, halves].astype(np.float32))


def _with_ones(covariates: Array | None, count: int) -> Array:
    ones = np.ones((count, 1), np.float32)
    return ones if covariates is None else np.hstack([ones, covariates], dtype=np.float32)
