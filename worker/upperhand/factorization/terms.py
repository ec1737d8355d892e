"""What every method produces: terms that add up to a prediction."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from upperhand.factorization.cells import Array, Cells
from upperhand.factorization.rows import Rows
from upperhand.factorization.settings import Settings

_PAIRS_AT_ONCE = 16_384


@dataclass(frozen=True)
class Term:
    """Adds `arm_levels[arm] + users[user] @ arms[arm]`, times a weight, to a prediction."""

    arm_levels: Array
    users: Array
    arms: Array
    weight: float = 1.0
    """What the weight is believed to be until held-out rows say otherwise."""

    def at(self, user: Array, arm: Array) -> Array:
        values: Array = self.arm_levels[arm].astype(np.float64)
        for start in range(0, len(user), _PAIRS_AT_ONCE):
            part = slice(start, start + _PAIRS_AT_ONCE)
            users, arms = self.users.take(user[part], axis=0), self.arms.take(arm[part], axis=0)
            values[part] += np.einsum("ij,ij->i", users, arms)
        return values


@dataclass(frozen=True)
class Sample:
    """The rows that one fit may learn from."""

    rows: Rows
    included: NDArray[np.bool_]
    cells: Cells
    settings: Settings

    @classmethod
    def of(cls, rows: Rows, included: NDArray[np.bool_], settings: Settings) -> "Sample":
        return cls(rows, included, Cells.of(rows, included, settings), settings)


class Method(Protocol):
    """A way to factorize. `fit` is called again with more rows, and may start where it left off."""

    multiplicative: bool
    """Whether the terms add up to the reward's logarithm, rather than to the reward."""

    def fit(self, sample: Sample, rng: np.random.Generator) -> list[Term]: ...
