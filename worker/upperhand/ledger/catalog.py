"""Makes a ledger's catalog agree with the control topic."""

from collections.abc import Collection, Iterable
from typing import Any

import msgspec

from upperhand.control.records import ArmRecord, ExperimentState
from upperhand.control.state import ControlState
from upperhand.ledger.guardrails import Pauses, pauses_of
from upperhand.ledger.mirror import Mirror
from upperhand.store.catalog import ArmState


class Listing(msgspec.Struct, omit_defaults=True):
    """Redis's copy of what the control topic says of an experiment, which `status` reads."""

    settings: dict[str, Any] | None = None
    """None if it is retired."""
    state: ExperimentState = "running"
    winner: str | None = None
    pauses: Pauses | None = None


async def sync_catalog(mirror: Mirror, control: ControlState, names: Iterable[str]) -> None:
    """Registers these experiments with the arms that they list, and copies their records."""
    names = list(names)
    await mirror.register({n: r.scale for n in names if (r := control.experiment_records.get(n))})
    listed = {
        mirror.rosters[name]: [
            arm.name for arm in settings.arms if not is_removed(control, name, arm.name)
        ]
        for name in names
        if name in mirror.rosters and name in control.experiment_records
        if (settings := control.settings_of(name)) and settings.arms
    }
    await mirror.register_arms(listed)
    archives = {name: control.archives[name] for name in names if name in control.archives}
    await mirror.catalog.set_archives(archives)
    await mirror.catalog.set_listings({name: _listing(control, name) for name in names})


def _listing(control: ControlState, name: str) -> Listing | None:
    if record := control.experiment_records.get(name):
        stage = control.stage_of(name)
        settings = None if record.retired else record.settings
        return Listing(settings, stage.state, stage.winner, pauses_of(control, name))
    return None


def arm_state(control: ControlState, experiment: str, arm: str) -> ArmState:
    record = control.get(ArmRecord, experiment, arm)
    return ArmState.parse(record.state if record else "")


def is_removed(control: ControlState, experiment: str, arm: str) -> bool:
    return ArmState.REMOVED in arm_state(control, experiment, arm)


async def apply_arm_changes(mirror: Mirror, changes: Collection[ArmRecord]) -> None:
    for change in changes:
        if roster := mirror.rosters.get(change.experiment):
            await mirror.register_arms({roster: [change.arm]})
            arm, state = roster.numbers.get(change.arm), ArmState.parse(change.state)
            if arm and roster.states.get(arm) != state:
                await mirror.catalog.set_arm_state(roster.number, arm, state)
    if changes:
        await mirror.refresh()
