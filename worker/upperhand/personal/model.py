"""What one version of an experiment's model holds: a factorization, a context model, or both."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from upperhand.context.packing import Contexts
from upperhand.factorization import Model, UnreadableModel
from upperhand.policies import Affinity

if TYPE_CHECKING:
    from upperhand.context.model import ContextModel

Ints = NDArray[np.int32]
Matrix = NDArray[np.float32]

FORMAT_VERSION = 1
_MAGIC = b"UPHCONTX"
# The magic, the format version, the overlap, and the length of the context model. A factorization
# may follow that. One that stands alone has no such preamble.
_PREAMBLE = struct.Struct("<8sIfQ")


@dataclass(frozen=True, eq=False)
class PersonalModel:
    """The one way in which the policy, rankings and estimates meet either kind of model."""

    factorization: Model | None = None
    context: "ContextModel | None" = None
    overlap: float = 0.0
    """How much of the context's effect a known user's factors already hold, from 0 to 1."""
    features: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By the arm's name. They are not stored: an arm with none has those it was trained with."""

    @property
    def arm_names(self) -> list[str]:
        """Those that it was trained on."""
        names = self.factorization.arm_names if self.factorization else []
        return list(dict.fromkeys(names + self.context.labels.arm_names)) if self.context else names

    @property
    def bounds(self) -> tuple[float, float]:
        """The lowest and the highest reward."""
        scale = self.context.labels if self.context else self.factorization
        assert scale is not None
        return scale.low, scale.high

    def lacks(self, arms: Ints) -> NDArray[np.bool_]:
        """Which of these `arm_rows` it was not trained on."""
        unseen = arms[:, 1] == len(self.context.means) - 1 if self.context else arms[:, 0] < 0
        return np.asarray(unseen)

    def arm_rows(self, names: Sequence[str]) -> Ints:
        """A row for each arm, by which a `Reading` knows it. It starts with the factorization's."""
        rows = self.factorization.arm_rows(names) if self.factorization else [-1] * len(names)
        features = list(map(self.features.get, names)) if self.features else None
        further = [self.context.arm_rows(names, features)] if self.context else []
        return np.column_stack([np.array(rows, np.int32), *further])

    def read(self, user_keys: NDArray[np.uint64], contexts: Contexts | None = None) -> "Reading":
        """Takes in a batch of requests. `contexts` has None for a request with none."""
        cells = None
        if self.context:
            from upperhand.context.tokens import Packed

            cells = self.context.cells(Packed.of(contexts or [None] * len(user_keys)))
        return self.read_cells(user_keys, cells)

    def read_cells(self, user_keys: NDArray[np.uint64], cells: Any) -> "Reading":
        """For requests whose contexts the context model has already put into cells."""
        nobody = np.full(len(user_keys), -1, np.int32)
        users = self.factorization.user_rows(user_keys) if self.factorization else nobody
        return Reading(self, users, cells)

    def without_users(self, keys: NDArray[np.uint64]) -> Self:
        """Returns the model itself if it has none of these users."""
        if not self.factorization or not (self.factorization.user_rows(keys) >= 0).any():
            return self
        return replace(self, factorization=self.factorization.without_users(keys))

    def to_bytes(self) -> bytes:
        factors = self.factorization.to_bytes() if self.factorization else b""
        if not self.context:
            return factors
        context = self.context.to_bytes()
        preamble = _PREAMBLE.pack(_MAGIC, FORMAT_VERSION, self.overlap, len(context))
        return b"".join([preamble, context, factors])

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        if not data.startswith(_MAGIC):
            return cls(Model.from_bytes(data))
        from upperhand.context.model import ContextModel

        try:
            _, version, overlap, length = _PREAMBLE.unpack_from(data)
            if version > FORMAT_VERSION:
                raise UnreadableModel(
                    f"the context model has format version {version}, and this release reads up "
                    f"to {FORMAT_VERSION}: upgrade Upperhand"
                )
            end = _PREAMBLE.size + length
            context = ContextModel.from_bytes(data[_PREAMBLE.size : end])
        except (struct.error, ValueError, TypeError) as error:
            raise UnreadableModel(f"the stored model is damaged: {error}") from error
        return cls(Model.from_bytes(data[end:]) if len(data) > end else None, context, overlap)


@dataclass(frozen=True, eq=False)
class Reading:
    """What a model makes of a batch. Its methods give matrices of these requests by these arms."""

    model: PersonalModel
    user_rows: Ints
    cells: Any

    @property
    def known(self) -> NDArray[np.bool_]:
        """Which requests the model has a say in. A context model speaks even to an empty one."""
        return (self.user_rows >= 0) | (self.model.context is not None)

    def affinity(self, rows: Ints, arms: Ints, optimistic: bool = False) -> Matrix:
        """The factor on each arm's mean reward. It is 1 for a request that is not `known`."""
        factorization, context = self.model.factorization, self.model.context
        if context is None:
            assert factorization is not None
            return factorization.affinity(self.user_rows[rows], arms[:, 0])
        affinity = context.affinity(self.cells, rows, arms[:, 1:], optimistic)
        if factorization and len(named := np.flatnonzero(self.user_rows[rows] >= 0)):
            tastes = factorization.affinity(self.user_rows[rows[named]], arms[:, 0])
            affinity[named] *= self._beyond_context(tastes, rows[named], arms)
        return affinity

    def for_policy(self, arms: Ints) -> tuple[Affinity, Affinity | None]:
        """A batch's `affinity` and `optimism`, given the rows of all the experiment's arms."""

        def matrix(optimistic: bool) -> Affinity:
            return lambda rows, offered: self.affinity(rows, arms[offered], optimistic)

        return matrix(False), matrix(True) if self.model.context else None

    def expected(self, rows: Ints, arms: Ints) -> Matrix:
        """The expected reward in the experiment's units, with no optimism."""
        factorization, context = self.model.factorization, self.model.context
        if context is None:
            assert factorization is not None
            users = self.user_rows[rows]
            if len(users) == 1:
                return factorization.rewards(users[0], arms[:, 0])[None]
            rates = factorization.without_optimism.affinity(users, arms[:, 0])
            return self._in_units(rates * factorization.arm_means[arms[:, 0]])
        rates = context.rates(self.cells, rows, arms[:, 1:])
        if factorization and len(named := np.flatnonzero(self.user_rows[rows] >= 0)):
            tastes = factorization.without_optimism.affinity(
                self.user_rows[rows[named]], arms[:, 0]
            )
            rates[named] *= self._beyond_context(tastes, rows[named], arms)
        return self._in_units(rates.clip(max=1))

    def _in_units(self, rates: Matrix) -> Matrix:
        low, high = map(np.float32, self.model.bounds)
        rewards: Matrix = low + (high - low) * rates
        return rewards

    def _beyond_context(self, tastes: Matrix, rows: Ints, arms: Ints) -> Matrix:
        """Users' tastes, less what they only repeat of their context."""
        assert self.model.context is not None
        if self.model.overlap:
            lifts = self.model.context.lifts(self.cells, rows, arms[:, 1:])
            tastes /= np.where(arms[:, 0] >= 0, lifts, 1) ** np.float32(self.model.overlap)
        return tastes
