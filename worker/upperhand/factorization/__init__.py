"""Learns users' tastes from the log. Arrays in, arrays out: no I/O and no clock."""

from typing import TYPE_CHECKING, Any

from upperhand.factorization.model import Model, UnreadableModel
from upperhand.factorization.rows import Rows
from upperhand.factorization.settings import Diverged, Settings

if TYPE_CHECKING:
    from upperhand.factorization.training import METHODS, Training, fit, train

__all__ = [
    "METHODS",
    "Diverged",
    "Model",
    "Rows",
    "Settings",
    "Training",
    "UnreadableModel",
    "fit",
    "train",
]


def __getattr__(name: str) -> Any:
    # Selectors need only Model, so the training code and its compiler load on first use.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from upperhand.factorization import training

    return getattr(training, name)
