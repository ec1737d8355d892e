"""What people asked to have left out of the log. It is kept on the control topic."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from upperhand.config import Config
from upperhand.control.topic import Control, read_control, write_control
from upperhand.runtime.clock import milliseconds


@dataclass(frozen=True)
class Omissions:
    erased: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))
    """The keys of users who were forgotten, ascending."""
    periods: tuple[tuple[int, int], ...] = ()
    """Outcomes whose `time` is from the first up to the second, in milliseconds."""

    @classmethod
    def of(cls, control: Control) -> Self:
        erased = [int(key[1]) for key in control if key[:1] == ("erasure",)]
        periods = [(int(key[1]), int(key[2])) for key in control if key[:1] == ("exclusion",)]
        return cls(np.sort(np.array(erased, np.uint64)), tuple(sorted(periods)))

    def excludes(self, time: int) -> bool:
        return any(start <= time < end for start, end in self.periods)

    def admits(self, times: NDArray[np.int64]) -> NDArray[np.bool_]:
        admitted = np.ones(len(times), bool)
        for start, end in self.periods:
            admitted &= (times < start) | (times >= end)
        return admitted


async def read_omissions(config: Config) -> Omissions:
    return Omissions.of(await read_control(config))


async def erase_users(config: Config, keys: NDArray[np.uint64]) -> None:
    now = {"time": milliseconds()}
    await write_control(config, {("erasure", str(key)): now for key in keys.tolist()})


async def exclude_period(config: Config, start: int, end: int) -> None:
    await write_control(config, {("exclusion", str(start), str(end)): {"time": milliseconds()}})
