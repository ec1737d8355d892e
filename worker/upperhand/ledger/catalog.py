"""Makes a ledger's catalog agree with the control topic."""

from collections.abc import Collection, Mapping

from upperhand.control.records import ArmRecord, ExperimentRecord
from upperhand.control.state import ControlState
from upperhand.ledger.mirror import Mirror
from upperhand.store.catalog import ArmState


async def register_experiments(
    mirror: Mirror, control: ControlState, records: Mapping[str, ExperimentRecord]
) -> None:
    """With the arms that they list."""
    await mirror.register({name: record.scale for name, record in records.items()})
    listed = {
        mirror.rosters[name]: [arm.name for arm in experiment.arms or ()]
        for name in records
        if (experiment := control.settings_of(name))
    }
    await mirror.register_arms(listed)
    in_force = {name: None if r.retired else r.settings for name, r in records.items()}
    await mirror.catalog.set_settings(in_force)


async def apply_arm_changes(mirror: Mirror, changes: Collection[ArmRecord]) -> None:
    for change in changes:
        if roster := mirror.rosters.get(change.experiment):
            await mirror.register_arms({roster: [change.arm]})
            arm, state = roster.numbers.get(change.arm), ArmState.parse(change.state)
            if arm and roster.states.get(arm) != state:
                await mirror.catalog.set_arm_state(roster.number, arm, state)
    if changes:
        await mirror.refresh()
