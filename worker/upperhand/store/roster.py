"""One experiment as Redis knows it."""

from dataclasses import dataclass, field

import msgspec
import numpy as np

from upperhand.config import Experiment
from upperhand.policies import MEMORY_WIDTH, Counter, Memory, Rules, Statistics, Totals
from upperhand.store.catalog import ArmState
from upperhand.store.records import Scale, Tally


@dataclass(eq=False)
class Roster:
    name: str
    number: int
    scale: Scale
    arms: list[str] = field(default_factory=list)
    """Arm number n is `arms[n - 1]`, and row n - 1 of the totals."""
    names: list[str] = field(default_factory=lambda: [""])
    """The same, by number."""
    numbers: dict[str, int] = field(default_factory=dict)
    states: dict[int, ArmState] = field(default_factory=dict)
    memory: Memory = field(default_factory=lambda: np.zeros((0, MEMORY_WIDTH)))
    reviewed_at: int = 0
    rows: Totals = field(default_factory=lambda: np.zeros((1, len(Counter))))
    """The experiment's tallies, then its arms' totals, then room to grow."""
    edition: int = 0
    """Goes up when anything changes but the numbers in the rows and the memory."""

    @property
    def totals(self) -> Totals:
        return self.rows[1 : len(self.arms) + 1]

    def tally(self, which: Tally) -> int:
        return int(self.rows[0, which])

    @property
    def outcomes(self) -> int:
        return self.tally(Tally.OUTCOMES) + int(self.totals[:, Counter.IMPORTED_PULLS].sum())

    def make_room(self, arm: int) -> None:
        if arm >= len(self.rows):
            self.rows = np.pad(self.rows, ((0, arm + arm // 2), (0, 0)))
            self.edition += 1

    def add_arms(self, names: list[str]) -> None:
        self.numbers.update(zip(names, range(len(self.arms) + 1, 1 << 31), strict=False))
        self.arms += names
        self.names += names
        self.make_room(len(self.arms))
        self.memory = np.pad(self.memory, ((0, len(names)), (0, 0)))
        self.edition += 1

    def read_memory(self, stored: bytes) -> None:
        """A release whose policies remember something else starts from zeros, which is harmless."""
        time, width, cells = msgspec.msgpack.decode(stored, type=tuple[int, int, memoryview])
        if width == MEMORY_WIDTH:
            memory = np.frombuffer(cells, "<f8").reshape(-1, width)[: len(self.arms)]
            self.memory[: len(memory)], self.reviewed_at = memory, time

    def statistics(self, experiment: Experiment) -> Statistics:
        """Views of this roster's arrays, good until its `edition` changes."""
        unit_reward = np.ones(len(self.arms))
        in_play = np.full(len(self.arms), experiment.arms is None)
        for arm in experiment.arms or ():
            if number := self.numbers.get(arm.name):
                unit_reward[number - 1], in_play[number - 1] = arm.unit_reward, True
        for number, state in self.states.items():
            listed = in_play[number - 1] or ArmState.ADDED in state
            in_play[number - 1] = listed and ArmState.PAUSED not in state
        return Statistics(self.totals, self.memory, unit_reward, in_play)


def stored_memory(memory: Memory, time: int) -> bytes:
    return msgspec.msgpack.encode((time, MEMORY_WIDTH, memory.astype("<f8").tobytes()))


def rules_of(experiment: Experiment) -> Rules:
    return Rules(
        policy=experiment.policy,
        low=experiment.low,
        high=experiment.high,
        silence_is_zero=experiment.reward_type != "rating",
        floor=experiment.floor,
        half_life=experiment.half_life,
        history_weight=float(experiment.history_weight),
        pull_at_selection=experiment.count_on == "selection",
    )
