"""What the mere presence of rows says: which arms are popular, and who meets which.

This is a correspondence analysis of the rows that someone else chose. It never reads a reward.
"""

from dataclasses import dataclass

import numpy as np

from upperhand.factorization.cells import Array, Cells, kernel

_DIMENSIONS = 16
_ITERATIONS = 8
_CLEAR_OF_CHANCE = 1.1


@dataclass(frozen=True)
class Exposure:
    """A user meets an arm about `1 + users[user] @ arms[arm]` times as often as others do."""

    users: Array
    arms: Array
    popularity: Array
    """The logarithm of each arm's rows, over those of an average arm."""

    @classmethod
    def none(cls, cells: Cells) -> "Exposure":
        users, arms = len(cells.user_pulls), len(cells.arm_pulls)
        return cls(np.zeros((users, 0), np.float32), np.zeros((arms, 0)), np.zeros(arms))

    @classmethod
    def of(cls, cells: Cells, rng: np.random.Generator) -> "Exposure":
        sampled = cells.users[:: cells.stride]
        users = np.zeros((len(cells.user_pulls), _DIMENSIONS), np.float32)

        def there_and_back(block: Array, arms: Array) -> Array:
            returned = np.zeros(arms.shape, np.float32)
            block, arms = np.ascontiguousarray(block), np.ascontiguousarray(arms, np.float32)
            _there_and_back(block, cells.starts, cells.cells, arms, users, returned)
            return returned

        # Subspace iteration. The first direction is that of popularity, which is known.
        ones = np.ones((len(cells.arm_pulls), _DIMENSIONS))
        arm_pulls = there_and_back(sampled, ones)[:, :1].astype(np.float64)
        root = np.sqrt(arm_pulls / arm_pulls.sum())
        inverse_root = (arm_pulls > 0) / np.maximum(root, 1e-30)
        image = root * rng.normal(size=ones.shape)
        for _ in range(_ITERATIONS):
            basis = np.zeros_like(ones)
            found = np.linalg.qr(np.c_[root, image]).Q[:, 1:]
            basis[:, : found.shape[1]] = found
            image = there_and_back(sampled, basis * inverse_root) * inverse_root / arm_pulls.sum()
        strengths, axes = np.linalg.eigh(basis.T @ image)
        arms = basis @ axes * inverse_root
        for _ in cells.sweep(cells.users, lambda block: there_and_back(block, arms)):
            pass

        # Rows dealt at random would show directions up to this strong (Marchenko and Pastur).
        sides = np.array([len(sampled), np.count_nonzero(arm_pulls)]) / arm_pulls.sum()
        real = strengths > _CLEAR_OF_CHANCE * np.sqrt(sides).sum() ** 2
        # Each row places its user with a variance of about 1; users themselves differ by `spread`.
        spread = strengths[real] - sides.sum()
        pulls = cells.user_pulls[:, None].astype(np.float32)
        users = users[:, real] * (pulls / (pulls + 1 / spread.astype(np.float32)))
        popularity = np.log((cells.arm_pulls + 1) / (cells.arm_pulls.mean() + 1))
        return cls(users, arms[:, real].astype(np.float32), popularity)


@kernel
def _there_and_back(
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
