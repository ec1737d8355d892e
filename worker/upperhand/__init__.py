"""Chooses which item to show, and learns from what happens.

As a library it trains and applies the service's recommendation model, with no servers:

    model = upperhand.fit("ratings.csv")
    model.recommend("ann", 5)
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from upperhand.history.fitting import fit
    from upperhand.ranking.recommender import Recommendation, Recommender, load_model
    from upperhand.runtime.errors import BadInput, UpperhandError

__all__ = ["BadInput", "Recommendation", "Recommender", "UpperhandError", "fit", "load_model"]

_MODULES = {
    "BadInput": "runtime.errors",
    "Recommendation": "ranking.recommender",
    "Recommender": "ranking.recommender",
    "UpperhandError": "runtime.errors",
    "fit": "history.fitting",
    "load_model": "ranking.recommender",
}

if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.

    def __getattr__(name: str) -> object:
        """Every command imports this package, so the library loads only when it is used."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
