"""What a model is told of an experiment's arms."""

from typing import Any

from upperhand.control.records import ArmRecord
from upperhand.control.state import ControlState
from upperhand.store.catalog import ArmState

Features = dict[str, dict[str, Any]]
"""By the arm's name."""


def arm_features(state: ControlState, experiment: str) -> Features:
    """Those that were set while the service ran take the place of the settings'."""
    settings = state.settings_of(experiment)
    arms = settings.arms if settings and settings.arms else ()
    listed = {arm.name: arm.features for arm in arms if arm.features}
    records = state.records_of(experiment, ArmRecord)
    return listed | {own.arm: own.features for own in records if own.features is not None}


def arm_worth(state: ControlState, experiment: str) -> dict[str, float]:
    """The unit rewards that are not 1, and 0 for each arm that was paused or removed."""
    settings = state.settings_of(experiment)
    arms = settings.arms if settings and settings.arms else ()
    units = {arm.name: arm.unit_reward for arm in arms if arm.unit_reward != 1}
    out = ArmState.PAUSED | ArmState.REMOVED
    records = state.records_of(experiment, ArmRecord)
    return units | {own.arm: 0.0 for own in records if ArmState.parse(own.state) & out}
