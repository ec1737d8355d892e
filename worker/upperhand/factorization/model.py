"""A trained factorization: what it answers, and how it is stored."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from upperhand.runtime.errors import BadInput

FORMAT_VERSION = 1
LEAST_AFFINITY = 0.02
MOST_AFFINITY = 50.0

_MAGIC = b"UPHMODEL"
# A model starts with the magic, its format version and the length of its JSON header.
_PREAMBLE = struct.Struct("<8sII")
# Above this many multiplications OpenBLAS wakes threads, which then spin on the selector's cores.
_SINGLE_THREADED_PRODUCT = 200_000
_PAIRS_AT_ONCE = 65_536


class UnreadableModel(BadInput):
    """The bytes are not a model that this release can read."""


class _Header(msgspec.Struct):
    """What a stored model says about its arrays."""

    users: int
    width: int
    arm_names: list[str]
    multiplicative: bool
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Model:
    """A user's reward for an arm is `user_factors[user] @ arm_factors[arm]`, on a scale of 0 to 1.

    If the model is `multiplicative`, that product is the reward's logarithm. The arms' arrays end
    with an extra row for a typical arm, which is the one that the row -1 reads.
    """

    user_keys: NDArray[np.uint64]
    """Ascending."""
    user_factors: NDArray[np.float16]
    arm_names: list[str]
    arm_factors: NDArray[np.float32]
    arm_means: NDArray[np.float32]
    """Each arm's reward averaged over the traffic, from 0 to 1."""
    optimistic_factors: NDArray[np.float32]
    optimistic_means: NDArray[np.float32]
    """The factors and means behind affinities, which favour what a user has not tried."""
    multiplicative: bool
    low: float
    high: float

    def user_rows(self, keys: NDArray[np.uint64]) -> NDArray[np.int32]:
        """Each user's row, or -1 for a user that the model does not know."""
        if not len(self.user_keys):
            return np.full(len(keys), -1, np.int32)
        rows = self.user_keys.searchsorted(keys).astype(np.int32)
        rows[self.user_keys.take(rows, mode="clip") != keys] = -1
        return rows

    def arm_rows(self, names: Sequence[str]) -> NDArray[np.int32]:
        """Each arm's row, or -1 for an arm that the model does not know."""
        row_of = self._arm_index.get
        return np.array([row_of(name, -1) for name in names], np.int32)

    def affinity(
        self, user_rows: NDArray[np.int32], arm_rows: NDArray[np.int32]
    ) -> NDArray[np.float32]:
        """Users by arms: the user's reward over the arm's mean, or 1 if either is unknown."""
        affinity = np.ones((len(user_rows), len(arm_rows)), np.float32)
        if not len(self.user_keys) or not affinity.size:
            return affinity
        users = self.user_factors.take(user_rows, axis=0).astype(np.float32)
        arms = self.optimistic_factors.take(arm_rows, axis=0).T
        step = max(1, _SINGLE_THREADED_PRODUCT // arms.size)
        for start in range(0, len(users), step):
            np.matmul(users[start : start + step], arms, out=affinity[start : start + step])
        to_reward(affinity, self.multiplicative)
        affinity /= self.optimistic_means.take(arm_rows)
        affinity.clip(LEAST_AFFINITY, MOST_AFFINITY, out=affinity)
        affinity[user_rows < 0] = 1
        affinity[:, arm_rows < 0] = 1
        return affinity

    def predict(
        self, user_rows: NDArray[np.int32], arm_rows: NDArray[np.int32]
    ) -> NDArray[np.float32]:
        """The expected reward of each pair, in the experiment's units."""
        rewards = self.arm_means[arm_rows]
        known = np.flatnonzero(user_rows >= 0)
        for start in range(0, len(known), _PAIRS_AT_ONCE):
            pairs = known[start : start + _PAIRS_AT_ONCE]
            users = self.user_factors[user_rows[pairs]].astype(np.float32)
            products = np.einsum("ij,ij->i", users, self.arm_factors[arm_rows[pairs]])
            rewards[pairs] = to_reward(products, self.multiplicative)
        return np.float32(self.low) + np.float32(self.high - self.low) * rewards

    def rewards(self, user_row: int, arm_rows: NDArray[np.int32]) -> NDArray[np.float32]:
        """What `predict` gives for one user and each of these arms, but quicker for many arms."""
        rewards = self.arm_means[arm_rows] if user_row < 0 else self._products(user_row, arm_rows)
        return np.float32(self.low) + np.float32(self.high - self.low) * rewards

    def _products(self, user_row: int, arm_rows: NDArray[np.int32]) -> NDArray[np.float32]:
        user = self.user_factors[user_row].astype(np.float32)
        # Gathering a row of factors costs several times as much as multiplying it.
        if 4 * len(arm_rows) < len(self.arm_factors):
            products = np.einsum("ij,j->i", self.arm_factors[arm_rows], user)
        else:
            products = np.einsum("ij,j->i", self.arm_factors, user).take(arm_rows)
        return to_reward(products, self.multiplicative)

    @cached_property
    def without_optimism(self) -> Self:
        """The same, but with affinities that do not favour what a user has not tried."""
        return replace(self, optimistic_factors=self.arm_factors, optimistic_means=self.arm_means)

    def without_users(self, keys: NDArray[np.uint64]) -> Self:
        kept = np.ones(len(self.user_keys), bool)
        rows = self.user_rows(np.asarray(keys, np.uint64))
        kept[rows[rows >= 0]] = False
        return replace(self, user_keys=self.user_keys[kept], user_factors=self.user_factors[kept])

    def to_bytes(self) -> bytes:
        users, width = self.user_factors.shape
        header = _Header(users, width, self.arm_names, self.multiplicative, self.low, self.high)
        text = msgspec.json.encode(header)
        text += b" " * (-len(text) % 8)  # The padding aligns the arrays.
        arrays = [
            np.ascontiguousarray(getattr(self, name), dtype).data
            for name, dtype, _ in _layout(header)
        ]
        return b"".join([_PREAMBLE.pack(_MAGIC, FORMAT_VERSION, len(text)), text, *arrays])

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """The arrays are views of `data`, so the time taken does not grow with the users."""
        if len(data) < _PREAMBLE.size or data[: len(_MAGIC)] != _MAGIC:
            raise UnreadableModel("the stored bytes are not an Upperhand model")
        _, version, header_size = _PREAMBLE.unpack_from(data)
        if version > FORMAT_VERSION:
            raise UnreadableModel(
                f"the model has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}: upgrade Upperhand"
            )
        offset = _PREAMBLE.size + header_size
        arrays: dict[str, Any] = {}
        try:
            header = msgspec.json.decode(data[_PREAMBLE.size : offset], type=_Header)
            for name, dtype, shape in _layout(header):
                arrays[name] = np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)
                offset += arrays[name].nbytes
        except (msgspec.DecodeError, ValueError) as error:
            raise UnreadableModel(f"the stored model is damaged: {error}") from error
        return cls(
            arm_names=header.arm_names,
            multiplicative=header.multiplicative,
            low=header.low,
            high=header.high,
            **arrays,
        )

    @cached_property
    def _arm_index(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.arm_names)}


def to_reward(products: NDArray[Any], multiplicative: bool) -> NDArray[Any]:
    """Turns products of factors into rewards from 0 to 1, in place."""
    if multiplicative:
        np.exp(products.clip(-30, 0, out=products), out=products)
    else:
        products.clip(0, 1, out=products)
    return products


def _layout(header: _Header) -> list[tuple[str, str, tuple[int, ...]]]:
    arms = len(header.arm_names) + 1
    return [
        ("user_keys", "<u8", (header.users,)),
        ("arm_factors", "<f4", (arms, header.width)),
        ("arm_means", "<f4", (arms,)),
        ("optimistic_factors", "<f4", (arms, header.width)),
        ("optimistic_means", "<f4", (arms,)),
        ("user_factors", "<f2", (header.users, header.width)),
    ]
