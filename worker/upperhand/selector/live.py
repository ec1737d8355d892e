"""An experiment as the selector sees it now: its settings, its arms and its model."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from upperhand import metrics
from upperhand.config import Experiment
from upperhand.inputs.checks import Unusable
from upperhand.runtime import limits
from upperhand.store.roster import Roster, rules_of

if TYPE_CHECKING:
    from upperhand.factorization import Model


class ServedModel(NamedTuple):
    version: int
    model: "Model"


class Live:
    def __init__(self, settings: Experiment, roster: Roster) -> None:
        self.settings, self.roster, self.rules = settings, roster, rules_of(settings)
        self.name, self.number = roster.name, roster.number
        self.window = max(round(settings.window * 1000), 1)
        self.takes_arms = settings.arms is None
        self.requests = metrics.REQUESTS.labels(self.name)
        self.impressions = metrics.IMPRESSIONS.labels(self.name)
        self.rewards = metrics.REWARDS.labels(self.name)
        self._edition = -1
        self._model_rows: tuple[ServedModel | None, NDArray[np.int32]] = None, np.empty(0, np.int32)
        self.update()

    def update(self) -> None:
        """Call it before using the attributes that it sets."""
        if self._edition != self.roster.edition:
            self._edition = self.roster.edition
            self.statistics = self.roster.statistics(self.settings)
            out_of_play = (np.flatnonzero(~self.statistics.in_play) + 1).tolist()
            # None is what looking up an unknown name gives.
            self.unavailable: set[int | None] = {None, *out_of_play}
            self.in_play = len(self.roster.arms) - len(out_of_play)

    def model_rows(self, served: ServedModel) -> NDArray[np.int32]:
        """Each arm's row in the model."""
        known_for, rows = self._model_rows
        rows = rows if known_for is served else rows[:0]
        if len(rows) < len(self.roster.arms):
            rows = np.concatenate([rows, served.model.arm_rows(self.roster.arms[len(rows) :])])
            self._model_rows = served, rows
        return rows

    def unknown(self, arms: Iterable[str | int]) -> list[str]:
        names = dict.fromkeys(map(str, dict.fromkeys(arms)))
        return [name for name in names if name not in self.roster.numbers]

    def arm_number(self, arm: str | int) -> int:
        if number := self.roster.numbers.get(str(arm)):
            return number
        if self.takes_arms:
            most = limits.ARMS_IN_EXPERIMENT
            raise Unusable("too_large", f"experiment {self.name!r} already has {most} arms")
        raise Unusable("unknown_arm", f"experiment {self.name!r} has no arm {arm!r}")
