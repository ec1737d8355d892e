"""Makes a ledger's catalog agree with the control topic."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import msgspec

from upperhand.control.archive import Remains
from upperhand.control.records import ArmRecord, ExperimentState
from upperhand.control.state import ControlState
from upperhand.ledger.counters.final_totals import restore_totals
from upperhand.ledger.counters.mirror import Mirror
from upperhand.ledger.experiments.guardrails import Pauses, pauses_of
from upperhand.store.catalog import ArmState, Place

_ROUNDS = 3


class Listing(msgspec.Struct, omit_defaults=True):
    """Redis's copy of what the control topic says of an experiment, which `status` reads."""

    settings: dict[str, Any] | None = None
    """None if it is retired."""
    state: ExperimentState = "running"
    winner: str | None = None
    pauses: Pauses | None = None


async def sync_catalog(
    mirror: Mirror, control: ControlState, names: Iterable[str], is_spare: bool = False
) -> None:
    """Registers these experiments with the arms that they list, and copies their records."""
    names = list(names)
    await mirror.register({n: r.scale for n in names if (r := control.experiment_records.get(n))})
    live = [
        mirror.rosters[n] for n in names if n in mirror.rosters and n in control.experiment_records
    ]
    await mirror.register_arms({roster: _listed_arms(control, roster.name) for roster in live})
    archives = {name: control.archives[name] for name in names if name in control.archives}
    await mirror.catalog.set_archives(archives)
    for roster in () if is_spare else live:  # A spare's totals come from the checkpoint.
        stage, archive = control.stage_of(roster.name), archives.get(roster.name)
        if archive and (stage.state, stage.time) != ("archived", archive.time):
            await restore_totals(mirror, roster, Remains.unpack(archive), archive.time)
    await copy_listings(mirror, control, names)


async def copy_listings(mirror: Mirror, control: ControlState, names: Iterable[str]) -> None:
    await mirror.catalog.set_listings({name: _listing(control, name) for name in names})


def _listed_arms(control: ControlState, name: str) -> list[str]:
    settings, winner = control.settings_of(name), control.stage_of(name).winner
    listed = [arm.name for arm in (settings and settings.arms) or ()]
    listed += [winner] if winner else []
    return [arm for arm in listed if not is_removed(control, name, arm)]


def _listing(control: ControlState, name: str) -> Listing | None:
    if record := control.experiment_records.get(name):
        stage = control.stage_of(name)
        settings = None if record.retired else record.settings
        return Listing(settings, stage.state, stage.winner, pauses_of(control, name))
    return None


def is_removed(control: ControlState, experiment: str, arm: str) -> bool:
    record = control.get(ArmRecord, experiment, arm)
    return record is not None and ArmState.REMOVED in ArmState.parse(record.state)


async def apply_arm_changes(mirror: Mirror, changes: Collection[ArmRecord]) -> None:
    wanted: dict[str, dict[str, ArmState]] = {}
    for change in changes:
        wanted.setdefault(change.experiment, {})[change.arm] = ArmState.parse(change.state)
    if wanted:
        await mirror.refresh()
    for name, states in wanted.items():
        # A round changes nothing for an arm whose state another process has changed meanwhile.
        for _ in range(_ROUNDS):
            if name not in mirror.rosters or not await _set_states(mirror, name, states):
                break


async def _set_states(mirror: Mirror, name: str, states: Mapping[str, ArmState]) -> bool:
    """Returns whether any differed."""
    roster = mirror.rosters[name]
    placeless = [arm for arm in states if arm not in roster.numbers]
    barred = [arm for arm in placeless if ArmState.REMOVED in states[arm]]
    allowed = [arm for arm in placeless if ArmState.REMOVED not in states[arm]]
    await mirror.catalog.bar_arms(roster, barred, allowed)
    await mirror.register_arms({roster: [arm for arm in allowed if states[arm]]})
    differing = {
        number: (roster.place(number), Place(state))
        for arm, state in states.items()
        if (number := roster.numbers.get(arm))
        if roster.place(number).state & ~ArmState.RETIRED != state
    }
    if differing:
        await mirror.catalog.replace_states(roster, differing)
        await mirror.refresh()
    return bool(differing)
