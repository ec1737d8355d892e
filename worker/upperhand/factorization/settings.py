"""What to train, and how training can fail."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from upperhand.runtime.errors import UpperhandError


@dataclass(frozen=True)
class Settings:
    """What to train, and on which type of reward."""

    method: str = "anchored"
    """A key of `METHODS`."""
    reward_type: Literal["click", "amount", "rating"] = "click"
    low: float = 0.0
    high: float = 1.0
    rank: int | None = None
    """The most dimensions of taste to look for. Each method has its own default."""

    @property
    def multiplicative(self) -> bool:
        """Tastes multiply a rate of clicks or spending, but add to a rating."""
        return self.reward_type != "rating"

    def scale(self, rewards: NDArray[np.float32]) -> NDArray[np.float64]:
        """Rewards on a scale of 0 to 1."""
        return ((rewards.astype(np.float64) - self.low) / (self.high - self.low)).clip(0, 1)


class Diverged(UpperhandError):
    """Training produced numbers that are not finite."""


def require_finite(*numbers: ArrayLike) -> None:
    if not all(np.isfinite(some).all() for some in numbers):
        raise Diverged("training diverged: its numbers are not finite")
