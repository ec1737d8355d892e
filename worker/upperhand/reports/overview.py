"""An experiment as it stands now, with its verdict."""

from dataclasses import dataclass
from typing import Any

from upperhand.config import Experiment
from upperhand.control.records import Stage
from upperhand.evaluation.comparison import Estimate
from upperhand.evaluation.report import Figures
from upperhand.evaluation.verdict import TOLERANCE, Standing, Verdict, verdict_of


@dataclass(frozen=True)
class Overview:
    """What can be said of an experiment without its log."""

    name: str
    experiment: Experiment
    stage: Stage
    status: dict[str, Any] | None
    """Its part of `status --json`. None if Redis is away, or a report covers only a period."""

    @property
    def arm_clicks(self) -> bool:
        """Whether an arm's mean is a conversion rate."""
        return self.experiment.reward_type == "click"

    @property
    def clicks(self) -> bool:
        """Whether a mean over several arms is one too, which unit rewards would undo."""
        return self.arm_clicks and all(unit == 1 for unit in self._units.values())

    @property
    def unit(self) -> str:
        """What the verdict counts. A user who keeps their arm is one trial, however often seen."""
        return "user" if self.experiment.sticky else "impression"

    @property
    def is_personal(self) -> bool:
        """Whether a model serves, in which case no one arm is best for all."""
        return bool(self.status and self.status["model"])

    @property
    def has_slates(self) -> bool:
        return (self.experiment.slate or 1) > 1

    def total(self, counter: str) -> int:
        return int(sum(arm[counter] for arm in self._arms.values()))

    def live_verdict(self) -> Verdict:
        """From Redis's counts, which include the decisions that are still open."""
        units = self._units
        return self._verdict(
            [
                Standing(
                    name, arm["state"], arm["pulls"], arm.get("users"), arm["observed"],
                    arm["reward_sum"],
                    Estimate(arm["mean"], arm["low"], arm["high"]) if arm["observed"] else None,
                    arm["probability_best"], units.get(name, 1.0),
                )
                for name, arm in self._arms.items()
            ]
        )  # fmt: skip

    def logged_verdict(self, figures: Figures) -> Verdict:
        """From the log, in which every arm competes."""
        units = self._units
        return self._verdict(
            [
                Standing(
                    name, "in_play", arm.pulls, arm.users, arm.observed, arm.reward_sum,
                    arm.compared.mean, arm.compared.probability_best, units.get(name, 1.0),
                )
                for name, arm in figures.arms.items()
                if arm.compared
            ]
        )  # fmt: skip

    def _verdict(self, arms: list[Standing]) -> Verdict:
        own = self.experiment
        return verdict_of(arms, own.low, own.high, own.conclude_within or TOLERANCE)

    @property
    def _arms(self) -> dict[str, dict[str, Any]]:
        return self.status["arms"] if self.status else {}

    @property
    def _units(self) -> dict[str, float]:
        return {arm.name: arm.unit_reward for arm in self.experiment.arms or ()}
