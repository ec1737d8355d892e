"""An experiment's guardrails, applied to what its roster has counted."""

import msgspec
import numpy as np

from upperhand.config import Experiment
from upperhand.control.records import ArmRecord
from upperhand.control.state import ControlState
from upperhand.evaluation.guardrails import Harm, find_harm
from upperhand.ledger.counters.roster import Roster


class Pauses(msgspec.Struct, omit_defaults=True):
    """What the control topic holds that bears on an experiment's guardrails."""

    paused: dict[str, tuple[str, str | None]] = {}
    """For each arm that a guardrail paused, its metric and the reason."""
    resumed: dict[str, int] = {}
    shadow_until: int = 0


def pauses_of(control: ControlState, name: str) -> Pauses | None:
    """None for an experiment with no metrics."""
    record = control.experiment_records.get(name)
    if not (record and record.settings and record.settings.get("metrics")):
        return None
    arms = control.records_of(name, ArmRecord)
    return Pauses(
        {arm.arm: (arm.paused_by, arm.paused_reason) for arm in arms if arm.paused_by},
        {arm.arm: arm.resumed for arm in arms if arm.resumed},
        record.shadow_until,
    )


def harms_of(roster: Roster, experiment: Experiment, pauses: Pauses | None) -> dict[str, Harm]:
    """By metric, as of the roster's last review.

    Where the caller chose every arm, it may have chosen their audiences too, so that time is left
    out. So is the time before a person resumed an arm, since they have overruled that evidence.
    """
    guardrails, pauses = experiment.guardrails, pauses or Pauses()
    if not guardrails or experiment.caller_chooses or not roster.arms:
        return {}
    since = np.full(len(roster.arms), float(pauses.shadow_until))
    for arm, time in pauses.resumed.items():
        if number := roster.numbers.get(arm):
            since[number - 1] = max(time, pauses.shadow_until)
    number = roster.numbers.get(experiment.baseline_arm or "")
    baseline, harms = number - 1 if number else None, {}
    for name, metric in guardrails.items():
        counted = roster.statistics(experiment, name)
        harms[name] = find_harm(
            counted.evidence, metric, counted.in_play, baseline, since, len(guardrails)
        )
    return harms
