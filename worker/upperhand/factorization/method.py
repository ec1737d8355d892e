"""What every method takes and gives: a sample of the log in, terms of a prediction out."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from upperhand.factorization.cells import Array, Cells
from upperhand.factorization.rows import Rows
from upperhand.factorization.settings import Settings

PARTS = 3
"""A term has an arm's level, a user's level and their interaction, in that order."""

_PAIRS_AT_ONCE = 16_384


@dataclass(frozen=True)
class TrainingSet:
    """The rows that one fit may learn from."""

    rows: Rows
    included: NDArray[np.bool_]
    cells: Cells
    settings: Settings

    @classmethod
    def of(cls, rows: Rows, included: NDArray[np.bool_], settings: Settings) -> "TrainingSet":
        return cls(rows, included, Cells.of(rows, included, settings), settings)


@dataclass(frozen=True)
class Term:
    """Adds `arm_levels[arm] + users[user] @ (typical_arm + arms[arm])` to a prediction."""

    arm_levels: Array
    users: Array
    typical_arm: Array
    arms: Array
    weight: float
    """How much the term counts until held-out rows say otherwise."""
    doubts: int = 0
    """How many of the last columns add for what is not known about the user."""

    @classmethod
    def of(
        cls, arm_levels: Array, users: Array, arms: Array, cells: Cells, weight: float = 1.0
    ) -> "Term":
        """Centres both sides on the traffic, so that only the interaction holds tastes.

        `users` is changed in place.
        """
        typical_user = (cells.user_pulls / cells.user_pulls.sum()).astype(np.float32) @ users
        typical_arm = cells.arm_pulls / cells.pulls @ arms
        users -= typical_user
        centred = (arms - typical_arm).astype(np.float32)
        return cls(arm_levels + arms @ typical_user, users, typical_arm, centred, weight)

    def parts(self, user: Array, arm: Array) -> Array:
        """A row for each pair, and a column for each of the `PARTS`."""
        parts = np.empty((len(user), PARTS))
        parts[:, 0] = self.arm_levels[arm]
        for start in range(0, len(user), _PAIRS_AT_ONCE):
            pairs = slice(start, start + _PAIRS_AT_ONCE)
            users = self.users.take(user[pairs], axis=0)
            parts[pairs, 1] = users @ self.typical_arm.astype(np.float32)
            parts[pairs, 2] = np.einsum("ij,ij->i", users, self.arms.take(arm[pairs], axis=0))
        return parts


class Method(Protocol):
    """A way to factorize. To add one, write a class like this and list it in `METHODS`."""

    multiplicative: bool
    """Whether the terms add up to the reward's logarithm, rather than to the reward."""
    calibrated: bool
    """Whether held-out rows weigh the terms. If not, they are served as fitted."""
    note: str
    """What the last fit did that its user should know, or nothing."""

    def fit(self, data: TrainingSet, rng: np.random.Generator) -> list[Term]:
        """Returns the same number of terms each time. A later call may resume, with more rows."""
