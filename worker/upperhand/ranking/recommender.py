"""The model that `upperhand.fit` and `upperhand.load_model` give to a Python program."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from upperhand.factorization import Model
from upperhand.messages import Context, Ranking
from upperhand.personal.model import PersonalModel
from upperhand.ranking.model_file import read_model, write_model
from upperhand.ranking.ranker import Arms, Ranker
from upperhand.ranking.rated import Rated
from upperhand.runtime.errors import BadInput
from upperhand.runtime.user_keys import user_keys

Id = str | int
"""A user or an arm. The number 12 and the text "12" are the same one."""


class Recommendation(NamedTuple):
    """An arm, and the reward that it is expected to earn."""

    arm: str
    score: float


class Recommender:
    """A trained model, which needs no server and never changes, so threads may share it."""

    def __init__(self, ranker: Ranker, rated: Rated | None = None) -> None:
        """For Upperhand's own use. Programs call `upperhand.fit` or `upperhand.load_model`."""
        self._ranker, self._rated = ranker, rated

    def __repr__(self) -> str:
        factors = self._ranker.model.factorization if self._ranker.model else None
        users = len(factors.user_keys) if factors else 0
        return f"<Recommender of {len(self.arms):,} arms for {users:,} users>"

    @property
    def arms(self) -> list[str]:
        """The arms that it can recommend."""
        arms = self._ranker.arms
        return [arms.names[place] for place in np.flatnonzero(arms.in_play[:-1]).tolist()]

    @property
    def has_rated(self) -> bool:
        """Whether it holds what each user has rated, which `exclude_rated` needs."""
        return self._rated is not None

    def knows(self, user: Id | None) -> bool:
        """Whether it has learned this user's tastes. Any other user gets the average user's."""
        return bool(self._ranker.user_rows([_name(user)])[0] >= 0)

    def recommend(
        self,
        user: Id | None,
        count: int | None = None,
        *,
        arms: Iterable[Id] | None = None,
        exclude: Iterable[Id] = (),
        exclude_rated: bool = False,
        context: Mapping[str, Any] | None = None,
    ) -> list[Recommendation]:
        """The arms with the highest expected reward for this user, best first.

        Args:
            user: Whom to recommend to.
            count: The most arms to return. The default is 10, or all of `arms`.
            arms: The only arms to rank.
            exclude: Arms to leave out.
            exclude_rated: Also leave out the arms that the user has rated, clicked or bought.
            context: What is known of the visit, for a model that has learned from context.
        """
        ranking = self.ranking(
            user, count, arms=arms, exclude=exclude, exclude_rated=exclude_rated, context=context
        )
        return [Recommendation(scored.arm, scored.score) for scored in ranking.arms]

    def ranking(
        self,
        user: Id | None,
        count: int | None = None,
        *,
        arms: Iterable[Id] | None = None,
        exclude: Iterable[Id] = (),
        exclude_rated: bool = False,
        context: Mapping[str, Any] | None = None,
    ) -> Ranking:
        """What `recommend` gives, in the form in which `POST /v1/rank` answers."""
        if count is not None and (not isinstance(count, Integral) or count < 1):
            raise BadInput(f"count must be a whole number of 1 or more, not {count!r}")
        excluded = [*_arm_names(exclude), *(self.rated_by(user) if exclude_rated else ())]
        only = None if arms is None else _arm_names(arms)
        return self._ranker.rank(_name(user), count, only, excluded, _context(context))

    def predict(
        self, users: Id | Iterable[Id | None] | None, arms: Id | Iterable[Id]
    ) -> NDArray[np.float64]:
        """The expected reward of each pair of a user and an arm, in the units of the rewards.

        Both may be lists, arrays or columns of one length, or one may be a single id. An unknown
        user or arm is taken for an average one.
        """
        user_rows = self._ranker.user_rows(_names(users))
        places = self._ranker.arms.places(_arm_names(arms))
        if len(user_rows) != len(places) and 1 not in (len(user_rows), len(places)):
            raise BadInput(
                f"predict takes pairs, and got {len(user_rows):,} users and {len(places):,} arms"
            )
        return self._ranker.predict(*np.broadcast_arrays(user_rows, places))

    def rated_by(self, user: Id | None) -> list[str]:
        """The arms that this user has rated, clicked or bought."""
        [key] = user_keys([_name(user)])
        return [self._ranker.arms.names[place] for place in self._held_rated().by(key).tolist()]

    def without_users(self, users: Id | Iterable[Id]) -> Self:
        """A copy that has neither these users' tastes nor what they rated."""
        keys, model = user_keys(_names(users)), self._ranker.model
        ranker = replace(self._ranker, model=model and model.without_users(keys))
        return type(self)(ranker, self._rated and self._rated.without_users(keys))

    def save(self, path: str | os.PathLike[str], *, with_rated: bool = False) -> None:
        """Writes a model file. It tells what each user has rated only `with_rated`."""
        write_model(Path(path), self._ranker, self._held_rated() if with_rated else None)

    def _held_rated(self) -> Rated:
        if self._rated is None:
            raise BadInput(
                "the model file does not say what its users have rated: "
                "write it again with --with-rated, or in Python with with_rated=True"
            )
        return self._rated


def load_model(path: str | os.PathLike[str]) -> Recommender:
    """Reads a file that `save`, `upperhand fit --save` or `upperhand models export` wrote.

    The file holds only names and numbers, so loading it runs no code. Raises `BadInput`.
    """
    return Recommender(*read_model(Path(path)))


def ranker_of(model: Model) -> Ranker:
    """For a model that belongs to no experiment, so that all of its arms are in play."""
    ones = np.ones(len(model.arm_means))
    means = model.low + (model.high - model.low) * model.arm_means.astype(np.float64)
    personal = PersonalModel(model)
    return Ranker(Arms.named(model.arm_names, ones > 0, ones, means, personal), personal)


def _context(values: Mapping[str, Any] | None) -> Context | None:
    """NumPy's numbers and arrays, as a row of a table has them, are taken as Python's."""
    try:
        plain = msgspec.to_builtins(dict(values or {}), enc_hook=lambda value: value.tolist())
        return msgspec.convert(plain, Context)
    except (AttributeError, TypeError, ValueError) as error:
        raise BadInput(f"context must be a flat mapping of plain values: {error}") from None


def _name(value: Any) -> str | None:
    """As a file's reader takes it. pandas turns whole numbers into floats once one is missing."""
    if isinstance(value, Real) and not isinstance(value, Integral):
        number = float(value)
        return None if math.isnan(number) else str(int(number) if number.is_integer() else number)
    return None if value is None else str(value)


def _names(values: Any) -> list[str | None]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [_name(values)]
    # Arrow's columns give wrapped values one by one, and plain ones only all at once.
    plain = values.to_pylist() if hasattr(values, "to_pylist") else values
    return [str(value) if type(value) in (str, int) else _name(value) for value in plain]


def _arm_names(values: Any) -> list[str]:
    names = _names(values)
    if None in names:
        raise BadInput(f"the arm at index {names.index(None)} is missing")
    return names  # type: ignore[return-value]
