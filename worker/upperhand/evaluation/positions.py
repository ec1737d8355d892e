"""What each position earned in a log, and how much a pull there counts."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from upperhand.evaluation.arrays import array, numbered
from upperhand.policies import Counter, position_bias
from upperhand.runtime.user_keys import NO_USER, position_term

POSITION_COLUMNS = ("arm", "reward", "position", "affinity", "identity")
_ROWS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Positions:
    """Each list has an entry for each position, from the first up to the last that was shown."""

    pulls: list[int]
    observed: list[int]
    reward_sums: list[float]
    bias: list[float]
    """What a pull earns there over what it would in the first position."""

    @classmethod
    def of(cls, log: pa.Table, ratings: bool = False) -> Self | None:
        """None if no row has a position. A position sways whether one rates, but not the rating."""
        if "position" not in log.column_names or log["position"].null_count == len(log):
            return None
        arms, names = numbered(log["arm"])
        places = int(np.nanmax(array(log["position"])))
        counts, exposure, rewards = np.zeros((2, places)), *np.zeros((2, places * len(names)))
        totals = np.zeros((1, len(Counter)))
        for start in range(0, len(log), _ROWS_AT_ONCE):
            part = log.slice(start, _ROWS_AT_ONCE)
            place, reward = array(part["position"].fill_null(0)) - 1, array(part["reward"])
            rows = (place >= 0) & ~np.isnan(reward)
            counts += [np.bincount(place[some], minlength=places) for some in (place >= 0, rows)]
            cell = (place * len(names) + arms[start : start + len(part)])[rows]
            has_model = "affinity" in part.column_names
            affinity = array(part["affinity"].fill_null(1.0))[rows] if has_model else None
            exposure += np.bincount(cell, affinity, len(exposure))
            rewards += np.bincount(cell, reward := reward[rows].astype(np.float64), len(rewards))
            totals[0, [Counter.REWARD_SUM, Counter.REWARD_SQUARES]] += reward.sum(), reward @ reward
        exposure, rewards = exposure.reshape(places, -1), rewards.reshape(places, -1)
        bias = np.ones(places) if ratings else position_bias(exposure, rewards, totals)
        pulls, observed = counts.astype(int).tolist()
        return cls(pulls, observed, rewards.sum(axis=1).tolist(), bias.tolist())

    def exposure(self, log: pa.Table) -> NDArray[np.float32]:
        """Each row's bias. A row with no position counts as one in the first."""
        return np.array(self.bias, np.float32)[places_of(log)]


def position_exposure(log: pa.Table, ratings: bool = False) -> NDArray[np.float32] | None:
    """Each row's bias, as learned from these very rows. None if positions make no difference."""
    positions = None if ratings else Positions.of(log)
    return positions.exposure(log) if positions else None


def places_of(log: pa.Table) -> NDArray[np.integer]:
    """Each row's position less 1, and 0 where it has none."""
    if "position" not in log.column_names:
        return np.zeros(len(log), np.int32)
    return array(pc.subtract(log["position"].fill_null(1), 1))


def decision_keys(log: pa.Table) -> NDArray[np.uint64]:
    """The users' keys. The places of a slate that has no user share a key of their own."""
    keys: NDArray[np.uint64] = array(log["user_key"])
    if {"position", "identity"} - set(log.column_names) or log["position"].null_count == len(log):
        return keys
    position = array(log["position"].fill_null(0))
    slates = array(log["identity"]) - position_term(position)
    return np.where((keys == NO_USER) & (position > 0), slates, keys)
