"""Alternating least squares, with every pair pulled a little toward the lowest reward.

That pull is what remains of DAMF once its adversary has decayed to zero, and a Gram matrix gives
it exactly. The Bayesian factorization drops tastes that are too faint to be sure of; this keeps
them, so on a small log the two together predict better than either.
"""

import numpy as np

from upperhand.factorization import posterior
from upperhand.factorization.cells import Cells
from upperhand.factorization.method import Term

_SWEEPS = 12
_SHARE_OF_NOISE_REMOVED = 0.5
# A posterior whose prior and noise are both this tight is a point: the least-squares solution.
_TIGHT = 1e-7


def least_squares(cells: Cells, rank: int, pull_share: float, rng: np.random.Generator) -> Term:
    """All pairs together weigh `pull_share` times as much as the logged rows."""
    sides = np.array([len(cells.users), np.count_nonzero(cells.arm_pulls)])
    # The penalty shrinks singular values, and pure noise has them up to this size.
    noise_edge = np.sqrt(max(cells.variance, 1e-9) * cells.pulls / sides).sum()
    penalty = _SHARE_OF_NOISE_REMOVED * noise_edge * np.eye(rank)
    pull = pull_share * cells.pulls / sides.prod()

    start = rng.normal(0, 0.05, (len(cells.arm_pulls), rank)) * (cells.arm_pulls > 0)[:, None]
    arms = posterior.to_moments(start, np.zeros((rank, rank)))
    users = np.zeros((len(cells.user_pulls), rank), np.float32)
    for _ in range(_SWEEPS):
        precision = (penalty + pull * posterior.outer_products(arms.sum(0), rank)) / _TIGHT
        evidence, totals = posterior.sweep_users(
            cells, cells.users, users, arms, _TIGHT, precision, lambda b: np.zeros_like(users[b])
        )
        precision = (penalty + pull * posterior.outer_products(totals[0], rank)) / _TIGHT
        posterior.solve(evidence, precision, np.zeros((len(arms), rank), np.float32), arms)
    # With no levels of its own, it would give an unknown user the lowest reward.
    users[cells.user_pulls == 0] = users[cells.users].mean(0)
    arms[cells.arm_pulls == 0] = arms[cells.arm_pulls > 0].mean(0)
    return Term.of(np.zeros(len(arms)), users, arms[:, :rank], cells, weight=0)
