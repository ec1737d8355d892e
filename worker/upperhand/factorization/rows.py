"""The log, as training reads it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Rows:
    """Outcomes as columns, in time order. Training only reads them, so they may be views.

    A row whose user is -1, or has the key `NO_USER`, says nothing about tastes and is skipped.
    """

    user: NDArray[np.int32]
    """An index into `user_keys`."""
    arm: NDArray[np.int32]
    """An index into `arm_names`."""
    reward: NDArray[np.float32]
    """In the experiment's own units."""
    propensity: NDArray[np.float32]
    """NaN when unknown."""
    time: NDArray[np.int64]
    """Milliseconds."""
    chosen_elsewhere: NDArray[np.bool_]
    """True where our policy did not draw the arm, so that the row is missing not at random."""
    user_keys: NDArray[np.uint64]
    arm_names: list[str]
    exposure: NDArray[np.float32] | None = None
    """The bias of each row's position, which multiplies its expected reward. None is all ones."""

    def exposure_of(self, rows: NDArray[np.intp]) -> NDArray[np.float32]:
        return np.ones(len(rows), np.float32) if self.exposure is None else self.exposure[rows]

    def __len__(self) -> int:
        return len(self.user)
