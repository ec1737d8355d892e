"""The log as a sparse matrix of users by arms, and how to sweep it on every core."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from upperhand.factorization.rows import Rows
from upperhand.factorization.settings import Settings
from upperhand.runtime.cores import cores

Array = NDArray[Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])
_Result = TypeVar("_Result")

CELL = np.dtype([("arm", np.int32), ("pulls", np.float32), ("reward_sum", np.float32)])

# Kernels add up in single precision, which is accurate enough for a block of this many users.
_MOST_USERS_IN_A_BLOCK = 65_536
_FEWEST_CELLS_WORTH_A_THREAD = 200_000
_MOST_THREADS = 16
_ENOUGH_CELLS, _ENOUGH_CELLS_AN_ARM, _ENOUGH_USERS = 300_000, 60, 1000
_REWARDS_A_CELL, _MOST_RARITY, _LONGEST_STRIDE = 0.2, 25, 32


def kernel(function: _Function) -> _Function:
    """Compiles on first use, keeps the result on disk, and releases the GIL while it runs."""
    options = {"nogil": True, "cache": True, "error_model": "numpy"}
    # These leave out the flags that would let a NaN vanish unnoticed.
    fastmath = {"reassoc", "contract", "nsz", "arcp", "afn"}
    return cast(_Function, numba.njit(function, fastmath=fastmath, **options))  # type: ignore


@dataclass(frozen=True)
class Cells:
    """One cell for each user and arm that met. Rewards are scaled to run from 0 to 1.

    A pull counts as its exposure, except in `user_pulls`.
    """

    starts: Array
    """User u has the cells from `starts[u]` up to `starts[u + 1]`."""
    cells: Array
    arm_pulls: Array
    arm_reward_sums: Array
    user_pulls: Array
    user_square_sums: Array

    @classmethod
    def of(cls, rows: Rows, included: NDArray[np.bool_], settings: Settings) -> "Cells":
        starts = np.zeros(len(rows.user_keys) + 2, np.int64)
        cells = np.empty(np.count_nonzero(included), CELL)
        arm_totals = np.zeros((2, len(rows.arm_names)))
        user, arm = _read_only(rows.user, np.int32), _read_only(rows.arm, np.int32)
        reward = _read_only(rows.reward, np.float32)
        exposure = _read_only(np.empty(0) if rows.exposure is None else rows.exposure, np.float32)
        low, span = float(settings.low), float(settings.high - settings.low)
        _group(user, arm, reward, exposure, included, low, span, starts, cells)
        starts = starts[:-1]
        user_pulls = np.diff(starts)
        squares = np.zeros(len(user_pulls))
        _merge_repeats(starts, cells, np.full(len(rows.arm_names), -1), arm_totals, squares)
        return cls(starts, cells[: starts[-1]], arm_totals[0], arm_totals[1], user_pulls, squares)

    @cached_property
    def users(self) -> Array:
        """The users who have a cell."""
        return np.flatnonzero(self.user_pulls)

    @property
    def pulls(self) -> float:
        return float(self.arm_pulls.sum())

    @property
    def mean(self) -> float:
        return float(self.arm_reward_sums.sum()) / max(self.pulls, 1)

    @property
    def variance(self) -> float:
        return float(self.user_square_sums.sum()) / max(self.pulls, 1) - self.mean**2

    @cached_property
    def typical_reward(self) -> float:
        """The size of a reward that is not 0, which for clicks is 1."""
        return float(self.user_square_sums.sum() / max(self.arm_reward_sums.sum(), 1e-30))

    @property
    def stride(self) -> int:
        """One user in this many is enough to get a first picture of the arms."""
        enough = max(_ENOUGH_CELLS, _ENOUGH_CELLS_AN_ARM * int(np.count_nonzero(self.arm_pulls)))
        # Where rewards are rare, it is they that must be enough.
        rewards = float(self.arm_reward_sums.sum()) / max(self.typical_reward, 1e-30)
        rarity = min(max(_REWARDS_A_CELL * len(self.cells) / max(rewards, 1), 1), _MOST_RARITY)
        strides = len(self.cells) / (enough * rarity), len(self.users) / _ENOUGH_USERS
        return max(int(min(*strides, _LONGEST_STRIDE)), 1)

    def sweep(self, users: Array, work: Callable[[Array], _Result]) -> Iterator[_Result]:
        """Runs `work` on blocks of `users`. The blocks do not depend on the number of cores."""
        cells = len(self.cells) * len(users) // max(len(self.users), 1)
        # A block keeps its own totals for every arm, so it needs many cells for each to pay.
        block = max(_FEWEST_CELLS_WORTH_A_THREAD, 200 * len(self.arm_pulls))
        count = max(min(cells // block, _MOST_THREADS), len(users) // _MOST_USERS_IN_A_BLOCK + 1)
        if count == 1:
            yield work(users)
            return
        with ThreadPoolExecutor(min(cores(), _MOST_THREADS)) as pool:
            yield from pool.map(work, np.array_split(users, count + count % 2))


def _read_only(column: Array, dtype: type) -> Array:
    """Numba compiles once for each type of array, so it is given only one type."""
    view: Array = np.ascontiguousarray(column, dtype).view()
    view.flags.writeable = False
    return view


@kernel
def _group(
    user: Array,
    arm: Array,
    reward: Array,
    exposure: Array,
    included: Array,
    low: float,
    span: float,
    starts: Array,
    cells: Array,
) -> None:
    """A counting sort by user."""
    for row in range(len(user)):
        if included[row]:
            starts[user[row] + 2] += 1
    for index in range(2, len(starts)):
        starts[index] += starts[index - 1]
    for row in range(len(user)):
        if included[row]:
            scaled = min(max((reward[row] - low) / span, 0.0), 1.0)
            cell = cells[starts[user[row] + 1]]
            starts[user[row] + 1] += 1
            cell.arm, cell.reward_sum = arm[row], scaled
            cell.pulls = exposure[row] if len(exposure) else 1.0


@kernel
def _merge_repeats(
    starts: Array, cells: Array, place_of_arm: Array, arm_totals: Array, squares: Array
) -> None:
    kept = 0
    for user in range(len(starts) - 1):
        first, starts[user] = starts[user], kept
        for index in range(first, starts[user + 1]):
            cell = cells[index]
            arm_totals[0, cell.arm] += cell.pulls
            arm_totals[1, cell.arm] += cell.reward_sum
            squares[user] += cell.reward_sum**2
            place = place_of_arm[cell.arm]
            if place >= starts[user]:
                cells[place].pulls += cell.pulls
                cells[place].reward_sum += cell.reward_sum
            else:
                place_of_arm[cell.arm] = kept
                cells[kept] = cell
                kept += 1
    starts[-1] = kept
