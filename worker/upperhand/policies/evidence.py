"""What one experiment's observations say about its arms."""

from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from upperhand.policies import forgetting
from upperhand.policies.heavy_users import UserWeights
from upperhand.policies.inputs import Counter, Floats, Observed, Rules, Totals
from upperhand.policies.memory import MEMORY_WIDTH


class Evidence:
    """One experiment's observations, as the policies use them. Each process keeps its own copy."""

    def __init__(self) -> None:
        self._waiting: list[Floats] = []
        self._memory = np.zeros((0, MEMORY_WIDTH))
        self._reviewed = 0

    def add(self, observations: Floats) -> None:
        """Keeps rows of `Observed` for the next review. The caller must not change them later."""
        self._waiting.append(observations)

    def review(self, rules: Rules, totals: Totals, now_ms: int) -> None:
        """Takes in what was added, which `totals` should include. Any cadence will do."""
        elapsed = (now_ms - self._reviewed) / 1000 if self._reviewed else 0.0
        self._memory = forgetting.review(rules, totals, self.memory(len(totals)), elapsed)
        self._waiting, self._reviewed = [], now_ms

    def catch_up(self, totals: Totals, now_ms: int) -> None:
        """Takes the live totals that no review has seen as one period."""
        self._reviewed = self._reviewed or now_ms

    def memory(self, arms: int) -> Floats:
        if len(self._memory) < arms:
            self._memory = np.pad(self._memory, ((0, arms - len(self._memory)), (0, 0)))
        return self._memory[:arms]

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode({"memory": self._memory.tobytes(), "at": self._reviewed})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        fields, evidence = msgspec.msgpack.decode(data), cls()
        evidence._memory = np.frombuffer(fields["memory"]).reshape(-1, MEMORY_WIDTH).copy()
        evidence._reviewed = fields["at"]
        return evidence


def evidence_of_log(
    rules: Rules,
    arms: int,
    arm: NDArray[np.integer],
    time: NDArray[np.integer],
    reward: NDArray[np.floating],
    exposure: NDArray[np.floating],
    user_key: NDArray[np.uint64],
) -> Evidence:
    """The evidence in closed live outcomes. `time` is in ms, and `reward` is NaN if unrated."""
    rated = ~np.isnan(reward)
    rows = np.zeros((int(rated.sum()), len(Observed)))
    rows[:, Observed.ARM], rows[:, Observed.OPENED] = arm[rated], time[rated]
    changes = np.ones(len(rows)), exposure[rated], reward[rated], reward[rated] ** 2
    rows[:, Observed.COUNT :] = np.transpose(changes * UserWeights().weigh(user_key)[rated])
    totals = np.zeros((arms, len(Counter)))
    for column, change in enumerate(changes, Counter.OBSERVED):
        totals[:, column] = np.bincount(arm[rated], change, arms)
    evidence = Evidence()
    evidence.add(rows)
    evidence.review(rules, totals, int(time.max(initial=0)))
    return evidence
