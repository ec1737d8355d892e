"""What each position earned in a log, and how much a pull there counts."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from upperhand.evaluation.arrays import array, numbered
from upperhand.evaluation.clusters import Floats
from upperhand.policies import Counter, Placement, placement_of
from upperhand.runtime.user_keys import NO_USER, position_term

POSITION_COLUMNS = ("arm", "reward", "position", "affinity", "identity")
_ROWS_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Positions:
    """A log's positions, from the first up to the last that was shown."""

    counters: Floats
    """[positions, arms, len(Counter)]. Imported rows count as live ones do."""
    placement: Placement

    @classmethod
    def of(cls, log: pa.Table, ratings: bool = False) -> Self | None:
        """None if no row has a position. Arms are in the order of `numbered`."""
        if "position" not in log.column_names or log["position"].null_count == len(log):
            return None
        (arms, names), places = numbered(log["arm"]), pc.max(log["position"]).as_py()
        counters = np.zeros((places * len(names), len(Counter)))
        for start in range(0, len(log), _ROWS_AT_ONCE):
            part = log.slice(start, _ROWS_AT_ONCE)
            cell = places_of(part) * len(names) + arms[start : start + len(part)]
            placed, reward = array(part["position"].is_valid()), array(part["reward"])
            observed = placed & ~np.isnan(reward)
            reward = np.where(observed, reward, 0.0)
            has_model = "affinity" in part.column_names
            amounts = {
                Counter.PULLS: placed,
                Counter.OBSERVED: observed,
                Counter.EXPOSURE: observed
                * (array(part["affinity"].fill_null(1)) if has_model else 1),
                Counter.REWARD_SUM: reward,
                Counter.REWARD_SQUARES: reward**2,
            }
            for counter, amount in amounts.items():
                counters[:, counter] += np.bincount(cell, amount, len(counters))
        counters = counters.reshape(places, len(names), -1)
        return cls(counters, placement_of(counters, counters.sum(axis=0), ratings))

    @property
    def bias(self) -> list[float]:
        return list(map(float, self.placement.bias))

    def total(self, counter: Counter) -> list[float]:
        return list(map(float, self.counters[:, :, counter].sum(axis=1)))

    def exposure(self, log: pa.Table) -> NDArray[np.float32]:
        """Each row's bias. A row with no position counts as one in the first."""
        return self.placement.bias.astype(np.float32).take(places_of(log))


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
