"""Adds, pauses, resumes and removes the arms of a running service."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec.structs import replace

from upperhand.admin.experiments import find
from upperhand.admin.service import BY_HAND, Service, connect
from upperhand.control.changes import new_change
from upperhand.control.records import ArmRecord, ControlRecord
from upperhand.control.seeding import check_not_archived
from upperhand.control.stages import write_changes
from upperhand.ledger.experiments.catalog import apply_arm_changes
from upperhand.messages import check_name
from upperhand.runtime import limits
from upperhand.runtime.errors import Conflict, NotFound
from upperhand.store.catalog import ArmState
from upperhand.streaming.clients import KafkaClients

ArmChange = Literal["add", "pause", "resume", "remove"]
DONE = {"add": "added", "pause": "paused", "resume": "resumed", "remove": "removed"}


async def change_arm(clients: KafkaClients, name: str, arm: str, change: ArmChange) -> int:
    """`set_arm`, for a command."""
    async with connect(clients, name) as service:
        return await set_arm(service, name, arm, change)


async def set_arm(
    service: Service,
    name: str,
    arm: str,
    change: ArmChange | None,
    features: Mapping[str, Any] | None = None,
) -> int:
    """Returns how many arms are in play afterwards. With no `change`, only a new arm is added."""
    check_name(arm, "an arm's name")
    _, experiment = await find(service, name, for_change=True)
    control, mirror, now = service.control.state, service.mirror, service.clock()
    check_not_archived(control, name)
    if arm == control.stage_of(name).winner and change in ("pause", "remove"):
        raise Conflict(f"arm {arm!r} is the winner of {name!r}; conclude with another, or reopen")

    roster = mirror.rosters[name]
    earlier = control.get(ArmRecord, name, arm) or ArmRecord(name, arm, "")
    state = ArmState.parse(earlier.state)
    exists = arm in roster.numbers and ArmState.REMOVED not in state
    change = change or (None if exists else "add")
    # Where messages bring the arms, one may be paused before its first message comes.
    may_be_new = change == "add" or (change == "pause" and experiment.arms is None)
    if not (exists or may_be_new or (change == "remove" and ArmState.REMOVED in state)):
        raise NotFound(f"experiment {name!r} has no arm {arm!r}; use `arms add` for a new one")
    if not exists and may_be_new and not roster.has_room:
        raise Conflict(f"experiment {name!r} already has {limits.ARMS_IN_EXPERIMENT} arms")
    is_listed = experiment.arms is None or arm in {known.name for known in experiment.arms}
    if change == "resume" and not is_listed and ArmState.ADDED not in state:
        raise Conflict(f"arm {arm!r} is no longer in the configuration; use `arms add`")

    record = _changed(earlier, change, now) if change else earlier
    changes: list[ControlRecord] = []
    if record.state != earlier.state:
        changes.append(new_change(name, now, f"{DONE[change or 'add']} arm", arm, BY_HAND))
    if features is not None and features != record.features:
        record = replace(record, features=dict(features))
        changes = changes or [new_change(name, now, "set features", arm, BY_HAND)]
    # Kafka first: it must hold all that Redis does.
    await write_changes(service.control, record, *changes)
    with mirror.store.reaching():
        await apply_arm_changes(mirror, [record])
    return int(roster.statistics(experiment).in_play.sum())


def _changed(record: ArmRecord, change: ArmChange, now: int) -> ArmRecord:
    was = ArmState.parse(record.state)
    if change == "remove":
        return ArmRecord(record.experiment, record.arm, ArmState.REMOVED.text)
    # A person has now decided, so a guardrail's alert ends.
    record = replace(record, paused_by=None, paused_reason=None)
    if change == "pause":
        return replace(record, state=(was & ArmState.ADDED | ArmState.PAUSED).text)
    state = ArmState.ADDED if change == "add" else was & ArmState.ADDED
    resumed = now if ArmState.PAUSED in was else record.resumed
    return replace(record, state=state.text, resumed=resumed)
