"""An experiment as it is being served: its settings, its arms and its model."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from upperhand.config import Experiment
from upperhand.control.records import ExperimentRecord
from upperhand.inputs.checks import Unusable
from upperhand.ledger.counters.roster import Roster
from upperhand.policies import UserWeights
from upperhand.runtime import limits
from upperhand.store.catalog import ArmState

if TYPE_CHECKING:
    from upperhand.personal.model import PersonalModel


GRACE = 2000
"""Every selector has heard of a change within this many ms."""


class ServedModel(NamedTuple):
    """The model that personalises an experiment's choices."""

    version: int
    model: "PersonalModel"


class ServedExperiment:
    """Joins what the control topic says of an experiment with what the ledger has counted."""

    def __init__(self, record: ExperimentRecord, settings: Experiment, roster: Roster) -> None:
        self.record, self.settings, self.roster = record, settings, roster
        roster.configure(settings)
        self.rules = roster.rules
        self.name, self.number = roster.name, roster.number
        self.takes_arms = settings.arms is None
        self.winner: str | None = None
        """While it is set, requests get this arm and open no decision."""
        self.ends_at: int | None = None
        """Feedback from after this time can belong to no decision, since it was concluded."""
        self.refused: set[str] = set()
        """Names that the catalog did not take, as it takes none that was removed."""
        self.swept_at = 0
        """When this process last looked for arms to retire."""
        self.user_weights = UserWeights()
        self._renamed = roster.renamed
        self._edition = -1
        self._model_rows: tuple[ServedModel | None, NDArray[np.int32]] = None, np.empty(0, np.int32)
        self.update()

    def update(self) -> None:
        """Call it before using the attributes that it sets."""
        if self._edition != self.roster.edition:
            self._edition = self.roster.edition
            self.refused.clear()
            self.statistics = self.roster.statistics(self.settings)
            out_of_play = (np.flatnonzero(~self.statistics.in_play) + 1).tolist()
            # None is what looking up an unknown name gives.
            self.unavailable: set[int | None] = {None, *out_of_play}
            self.in_play = len(self.roster.arms) - len(out_of_play)

    def longest_window_since(self, time: int) -> int:
        """The longest of the windows that were in force within three of their lengths of then."""
        windows = self.record.windows
        ends = [*(since for since, _ in windows[1:]), time]
        pairs = zip(windows, ends, strict=True)
        return max(window for (_, window), end in pairs if end + 3 * window >= time)

    def model_rows(self, served: ServedModel) -> NDArray[np.int32]:
        """Each arm's row in the model."""
        known_for, rows = self._model_rows
        if known_for is not served or self._renamed != self.roster.renamed:
            rows, self._renamed = rows[:0], self.roster.renamed
        if len(rows) < len(self.roster.arms):
            more = served.model.arm_rows(self.roster.arms[len(rows) :])
            rows = np.concatenate([rows, more]) if len(rows) else more
            self._model_rows = served, rows
        return rows

    def unknown(self, arms: Iterable[str | int]) -> list[str]:
        """Those that must be registered before they can be used."""
        self.update()
        names, roster = dict.fromkeys(map(str, dict.fromkeys(arms))), self.roster
        lacking = (
            filter(roster.lacks, names) if roster.retired else names.keys() - roster.numbers.keys()
        )
        lacking = set(lacking) - self.refused
        return [name for name in names if name in lacking] if lacking else []

    def refuse(self, arms: list[str]) -> None:
        """Spares Redis the same question, until the roster changes."""
        if len(self.refused) > limits.ARMS_IN_EXPERIMENT:
            self.refused.clear()
        self.refused.update(arms if self.takes_arms else ())

    def check_arm(self, arm: str, now: int) -> None:
        """Raises `Unusable`, unless feedback may name this arm or it may yet be registered."""
        if number := self.roster.numbers.get(arm):
            state, since = self.roster.place(number)
            if ArmState.REMOVED in state and since and now > since + self.record.window_at(since):
                raise Unusable("unknown_arm", f"experiment {self.name!r} has no arm {arm!r}")
        elif arm in self.refused or not self.has_room_for_arms:
            self.arm_number(arm)

    @property
    def has_room_for_arms(self) -> bool:
        return self.takes_arms and self.roster.has_room

    def arm_number(self, arm: str | int) -> int:
        if number := self.roster.numbers.get(str(arm)):
            return number
        if self.takes_arms and not self.roster.has_room:
            most = limits.ARMS_IN_EXPERIMENT
            raise Unusable("too_large", f"experiment {self.name!r} already has {most} arms")
        raise Unusable("unknown_arm", f"experiment {self.name!r} has no arm {arm!r}")
