"""Scores arms for a user, and takes the best. The service and model files share this code."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from upperhand.messages import Context, Ranking, ScoredArm
from upperhand.personal.model import PersonalModel
from upperhand.policies.inputs import Flags, Floats, Ints
from upperhand.runtime.user_keys import known_users, user_keys

DEFAULT_COUNT = 10
_NEW_ARM = -1
_ONE_ROW = np.zeros(1, np.int32)
# Predictions are cut off at the ends of the scale, so they can tie. The better arm on average then
# goes first, by a margin too small to change any other order.
_TIE_BREAK = 1e-9


class Arms(NamedTuple):
    """An experiment's arms. Each array ends with a further entry, for an arm that is not named."""

    names: Sequence[str]
    numbers: Mapping[str, int]
    """Each name's place, counted from 1. This and `names` may run on past the arrays."""
    in_play: Flags
    unit_reward: Floats
    means: Floats
    """The mean rewards by which arms are ranked where no model knows them."""
    model_rows: Ints
    """Empty where there is no model."""

    @classmethod
    def named(
        cls,
        names: list[str],
        in_play: Flags,
        unit: Floats,
        means: Floats,
        model: PersonalModel | None,
    ) -> Self:
        rows = model.arm_rows([*names, ""]) if model else np.empty((0, 1), np.int32)
        numbers = dict(zip(names, range(1, len(names) + 1), strict=True))
        return cls(names, numbers, in_play, unit, means, rows)

    def places(self, names: Iterable[str]) -> NDArray[np.intp]:
        number = self.numbers.get
        places = np.array([number(name, 0) for name in names], np.intp) - 1
        places[places >= len(self.in_play) - 1] = _NEW_ARM
        return places


@dataclass(frozen=True, eq=False)
class Ranker:
    """Ranks by expected reward, with no exploration. It never changes, so threads may share it."""

    arms: Arms
    model: PersonalModel | None = None
    version: int | None = None

    def rank(
        self,
        user: str | int | None,
        count: int | None = None,
        only: Iterable[str | int] | None = None,
        exclude: Iterable[str | int] = (),
        context: Context | None = None,
    ) -> Ranking:
        """`count` defaults to all of `only`, or else to `DEFAULT_COUNT`."""
        arms, [row], excluded = self.arms, self.user_rows([user]), set(map(str, exclude))
        names: Sequence[str] = arms.names
        places: Any = slice(-1)
        if only is None:
            eligible, count = arms.in_play[places].copy(), count or DEFAULT_COUNT
            ruled_out = arms.places(excluded)
            eligible[ruled_out[ruled_out != _NEW_ARM]] = False
        else:
            names = [name for name in dict.fromkeys(map(str, only)) if name not in excluded]
            places, count = arms.places(names), count or len(names)
            eligible = arms.in_play[places]

        scores = self._scores(user, context, places)
        best = _highest(np.where(eligible, scores + self._tie_break[places], -np.inf), count)
        best = best[eligible[best]]
        pairs = zip(best.tolist(), scores[best].tolist(), strict=True)
        ranked = [ScoredArm(names[at], float(f"{score:.7g}")) for at, score in pairs]
        return Ranking(ranked, self.version, known_user=bool(row >= 0))

    def predict(self, user_rows: Ints, places: NDArray[np.intp]) -> Floats:
        """The expected reward of each pair."""
        assert self.model is not None
        if (factors := self.model.factorization) is None:
            return self._scores(None, None, slice(None))[places]
        return self._adjusted(factors.predict(user_rows, self.arms.model_rows[places, 0]), places)

    def user_rows(self, users: Sequence[str | int | None]) -> Ints:
        if self.model is None or self.model.factorization is None:
            return np.full(len(users), -1, np.int32)
        return self.model.factorization.user_rows(user_keys(known_users(users)))

    def _scores(self, user: str | int | None, context: Context | None, places: Any) -> Floats:
        arms = self.arms
        if self.model is None:
            scores: Floats = arms.means[places] * arms.unit_reward[places]
            return scores
        reading = self.model.read(user_keys(known_users([user])), [context])
        return self._adjusted(reading.expected(_ONE_ROW, arms.model_rows[places])[0], places)

    def _adjusted(self, predictions: NDArray[np.float32], places: Any) -> Floats:
        """The model takes an arm that it lacks for a typical one. Its mean then sets it apart."""
        arms, model = self.arms, self.model
        assert model is not None
        scores: Floats = predictions.astype(np.float64)
        new = np.flatnonzero(model.lacks(arms.model_rows[places]))
        means, typical = arms.means[places][new], arms.means[_NEW_ARM]
        if model.factorization is None or model.factorization.multiplicative:
            scores[new] *= means / max(typical, 1e-30)
        else:
            scores[new] += means - typical
        scores[new] = scores[new].clip(*model.bounds)
        scores *= arms.unit_reward[places]
        return scores

    @cached_property
    def _tie_break(self) -> Floats:
        return _TIE_BREAK * self._scores(None, None, slice(None))


def _highest(keys: Floats, count: int) -> NDArray[np.intp]:
    """The places of the `count` highest keys, in order. Of equal keys the earlier goes first."""
    places = np.arange(min(len(keys), count))
    if count < len(keys):
        least = np.partition(keys, -count)[-count]
        above = np.flatnonzero(keys > least)
        places = np.r_[above, np.flatnonzero(keys == least)[: count - len(above)]]
    return places[np.argsort(-keys[places], kind="stable")]
