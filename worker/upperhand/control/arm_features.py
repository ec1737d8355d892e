"""The features of an experiment's arms."""

from typing import Any

from upperhand.control.records import ArmRecord
from upperhand.control.state import ControlState

Features = dict[str, dict[str, Any]]
"""By the arm's name."""


def arm_features(state: ControlState, experiment: str) -> Features:
    """Those that were set while the service ran take the place of the settings'."""
    settings = state.settings_of(experiment)
    arms = settings.arms if settings and settings.arms else ()
    listed = {arm.name: arm.features for arm in arms if arm.features}
    records = state.records_of(experiment, ArmRecord)
    return listed | {own.arm: own.features for own in records if own.features is not None}
