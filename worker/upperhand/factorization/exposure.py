"""What the mere presence of rows says: which arms are popular, and who meets which.

This is a correspondence analysis of the rows that someone else chose. It never reads a reward.
"""

import numpy as np

from upperhand.factorization.cells import Array, Cells, kernel

_DIMENSIONS = 16
_ITERATIONS = 8
_CLEAR_OF_CHANCE = 1.1


def exposure_covariates(cells: Cells, rng: np.random.Generator) -> tuple[Array, Array]:
    """A row for each user and one for each arm. Those who meet often lie in the same direction.

    An arm's first column is its popularity: the logarithm of its rows, over an average arm's.
    """
    sampled = cells.users[:: cells.stride]
    users = np.zeros((len(cells.user_pulls), _DIMENSIONS), np.float32)

    def round_trip(block: Array, arms: Array) -> Array:
        returned = np.zeros(arms.shape, np.float32)
        block, arms = np.ascontiguousarray(block), np.ascontiguousarray(arms, np.float32)
        _round_trip(block, cells.starts, cells.cells, arms, users, returned)
        return returned

    # Subspace iteration. The first direction is that of popularity, which is known.
    ones = np.ones((len(cells.arm_pulls), _DIMENSIONS))
    arm_pulls = round_trip(sampled, ones)[:, :1].astype(np.float64)
    root = np.sqrt(arm_pulls / arm_pulls.sum())
    inverse_root = (arm_pulls > 0) / np.maximum(root, 1e-30)
    image = root * rng.normal(size=ones.shape)
    for _ in range(_ITERATIONS):
        basis = np.zeros_like(ones)
        found = np.linalg.qr(np.c_[root, image]).Q[:, 1:]
        basis[:, : found.shape[1]] = found
        image = round_trip(sampled, basis * inverse_root) * inverse_root / arm_pulls.sum()
    strengths, axes = np.linalg.eigh(basis.T @ image)
    arms = basis @ axes * inverse_root
    for _ in cells.sweep(cells.users, lambda block: round_trip(block, arms)):
        pass

    # Rows dealt at random would show directions up to this strong (Marchenko and Pastur).
    sides = np.array([len(sampled), np.count_nonzero(arm_pulls)]) / arm_pulls.sum()
    real = strengths > _CLEAR_OF_CHANCE * np.sqrt(sides).sum() ** 2
    # Each row places its user with a variance of about 1; users themselves differ by `spread`.
    spread = strengths[real] - sides.sum()
    pulls = cells.user_pulls[:, None].astype(np.float32)
    users = users[:, real] * (pulls / (pulls + 1 / spread.astype(np.float32)))
    popularity = np.log((cells.arm_pulls + 1) / (cells.arm_pulls.mean() + 1))
    return users / np.maximum(users.std(0), 1e-6), np.c_[popularity, arms[:, real]]


@kernel
def _round_trip(
    block: Array, starts: Array, all_cells: Array, arms: Array, users: Array, returned: Array
) -> None:
    """Places each user at the mean of its arms, then adds that place to each of those arms."""
    place = np.empty(_DIMENSIONS, np.float32)
    for user in block:
        cells = all_cells[starts[user] : starts[user + 1]]
        place[:] = 0
        pulls = np.float32(0)
        for index in range(len(cells)):
            arm, weight = cells[index].arm, cells[index].pulls
            pulls += weight
            for k in range(len(place)):
                place[k] += weight * arms[arm, k]
        for k in range(len(place)):
            users[user, k] = place[k] = place[k] / pulls
        for index in range(len(cells)):
            arm, weight = cells[index].arm, cells[index].pulls
            for k in range(len(place)):
                returned[arm, k] += weight * place[k]
