"""The log, as the fit reads it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from upperhand.context.coding import Cells
from upperhand.context.packing import Contexts
from upperhand.context.vocabulary import Vocabulary


@dataclass(frozen=True)
class Rows:
    """Outcomes that have a reward, as columns in any order. None stands for all ones or zeros."""

    vocabulary: Vocabulary
    cells: Cells
    arm: NDArray[np.int32]
    """An index into `arm_names`."""
    reward: NDArray[np.float32]
    """From 0 to 1."""
    time: NDArray[np.int64]
    arm_names: Sequence[str]
    arm_features: Contexts | None = None
    user_key: NDArray[np.uint64] | None = None
    weight: NDArray[np.float32] | None = None
    """How much each row counts."""
    exposure: NDArray[np.float32] | None = None
    """The factor by which something else, such as its position, moved each row's reward."""
    is_targeted: bool = False
    """Whether others chose some of the arms, perhaps by the context."""

    def __len__(self) -> int:
        return len(self.arm)
