"""Alternating least squares, with a penalty that is set by the noise.

The Bayesian factorization drops tastes that are too faint to be sure of. This one keeps them, so
on a small log the two together predict better than either.
"""

import numpy as np

from upperhand.factorization import posterior
from upperhand.factorization.cells import Cells
from upperhand.factorization.method import Term

_SWEEPS = 12
_SHARE_OF_NOISE_REMOVED = 0.5
# A posterior whose prior and noise are both this tight is a point: the least-squares solution.
_TIGHT = 1e-7


def least_squares(cells: Cells, rank: int, rng: np.random.Generator) -> Term:
    """A term that counts only as far as held-out rows bear it out."""
    sides = np.array([len(cells.users), np.count_nonzero(cells.arm_pulls)])
    # The penalty shrinks singular values, and pure noise has them up to this size.
    noise_edge = np.sqrt(max(cells.variance, 1e-9) * cells.pulls / sides).sum()
    precision = _SHARE_OF_NOISE_REMOVED * noise_edge * np.eye(rank) / _TIGHT

    start = rng.normal(0, 0.05, (len(cells.arm_pulls), rank)) * (cells.arm_pulls > 0)[:, None]
    arms = posterior.to_moments(start, np.zeros((rank, rank)))
    users = np.zeros((len(cells.user_pulls), rank), np.float32)
    for _ in range(_SWEEPS):
        evidence, _ = posterior.sweep_users(
            cells, cells.users, users, arms, _TIGHT, precision, lambda b: np.zeros_like(users[b])
        )
        posterior.solve(evidence, precision, np.zeros((len(arms), rank), np.float32), arms)
    # With no levels of its own, it would give an unknown user the lowest reward.
    users[cells.user_pulls == 0] = users[cells.users].mean(0)
    arms[cells.arm_pulls == 0] = arms[cells.arm_pulls > 0].mean(0)
    return Term.of(np.zeros(len(arms)), users, arms[:, :rank], cells, weight=0)
