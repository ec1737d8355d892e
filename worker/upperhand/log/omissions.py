"""What people asked to have left out of the log. It is kept on the control topic."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from upperhand.control.follower import read_control
from upperhand.control.state import ControlState
from upperhand.streaming.clients import KafkaClients


@dataclass(frozen=True)
class Omissions:
    """The erased users and the excluded periods."""

    erased: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))
    """The keys of users who were forgotten, ascending."""
    periods: tuple[tuple[int, int], ...] = ()
    """Outcomes whose `time` is from the first up to the second, in milliseconds."""

    @classmethod
    def of(cls, control: ControlState) -> Self:
        return cls(control.erased, control.excluded_periods)

    def excludes(self, time: int) -> bool:
        return any(start <= time < end for start, end in self.periods)

    def admits(self, times: NDArray[np.int64]) -> NDArray[np.bool_]:
        admitted = np.ones(len(times), bool)
        for start, end in self.periods:
            admitted &= (times < start) | (times >= end)
        return admitted


async def read_omissions(clients: KafkaClients) -> Omissions:
    return Omissions.of(await read_control(clients))
