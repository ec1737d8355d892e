"""Lists, creates, changes, concludes, reopens and archives experiments while the service runs."""

import heapq
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from upperhand.admin.service import BY_HAND, Service
from upperhand.config import Experiment, make_experiment
from upperhand.control.archive import Remains
from upperhand.control.changes import changes_of, describe_settings, new_change
from upperhand.control.records import ArmRecord, ControlRecord, ExperimentRecord, ExperimentState
from upperhand.control.seeding import check_not_archived, check_room, check_scale, record_of
from upperhand.control.stages import stage_records, write_changes
from upperhand.control.state import ControlState
from upperhand.ledger.counters.roster import Roster
from upperhand.ledger.experiments.catalog import sync_catalog
from upperhand.ledger.experiments.conclusion import leader
from upperhand.ledger.experiments.guardrails import pauses_of
from upperhand.messages import check_name, to_time
from upperhand.reports.status import archived_status, experiment_figures
from upperhand.runtime import limits
from upperhand.runtime.errors import BadInput, Conflict, NotFound
from upperhand.store.models import Models


def page_of_experiments(
    control: ControlState,
    state: ExperimentState | None = None,
    prefix: str = "",
    search: str = "",
    after: str = "",
    limit: int = limits.EXPERIMENTS_IN_PAGE,
) -> dict[str, Any]:
    """One page, by name. `next` is the `after` of the next page. `search` ignores case."""
    search = search.casefold()
    names = [
        name
        for name in control.names(state)
        if name > after and name.startswith(prefix) and (not search or search in name.casefold())
    ]
    stages = map(control.stage_of, page := heapq.nsmallest(limit, names))
    return {
        "experiments": [
            {"name": stage.experiment, "state": stage.state, "winner": stage.winner}
            for stage in stages
        ],
        "next": page[-1] if len(names) > limit else None,
    }


async def get_experiment(service: Service, name: str) -> dict[str, Any]:
    """Its part of `status`, with `settings`, `origin` and `changes`."""
    record, settings = await find(service, name)
    control, mirror = service.control.state, service.mirror
    with mirror.store.reaching():
        await mirror.refresh()
        model = (await Models(mirror.store).serving()).get(name)
    if control.is_freed(name):
        figures = archived_status(control.archives[name])
    else:
        roster = mirror.rosters.get(name) or Roster(name, 0, record.scale)
        stage = control.stage_of(name)
        figures = {"state": stage.state, "winner": stage.winner}
        figures |= experiment_figures(
            roster, settings, model, service.clock(), pauses_of(control, name)
        )
    changes = [
        {"time": to_time(c.time).isoformat(), "action": c.action, "detail": c.detail, "by": c.by}
        for c in changes_of(control, name)
    ]
    own = {"settings": settings.model_dump(mode="json"), "origin": record.origin}
    return figures | own | {"changes": changes}


async def set_experiment(service: Service, name: str, values: Mapping[str, Any]) -> bool:
    """Changes only these keys, and None unsets one. Returns whether it created the experiment.

    A new experiment starts from the template that matches its name, if any does.
    """
    check_name(name, "an experiment's name")
    control, now = service.control, service.clock()
    await control.catch_up()
    state, known = control.state, control.state.record_of(name)
    stage, is_new = state.stage_of(name), name not in state.experiments
    if name in control.config.experiments or (known and known.origin == "file" and not is_new):
        raise Conflict(f"experiment {name!r} is defined by the configuration file; edit it there")
    check_not_archived(state, name)
    if is_new:
        check_room(state)
    base = (known and state.settings_of(name)) or control.config.template_for(name)
    old = base.model_dump(mode="json", exclude_defaults=True) if base else {}
    experiment = make_experiment(old, values, name)
    if (experiment.sticky or 0) > control.config.retention:
        raise BadInput(f"experiment {name!r}: sticky: must not be longer than retention")
    if known:
        check_scale(name, known.scale, experiment)
    origin = known.origin if known and not is_new else "admin"
    record = replace(record_of(name, experiment, now, known), origin=origin)
    await control.make_room_for(experiment.window)
    if not known:
        await control.write(record)
    elif is_new or record.settings != known.settings:
        detail = describe_settings(known.settings or {}, record.settings or {})
        await write_changes(control, record, new_change(name, now, "set", detail, BY_HAND))
    if stage.state == "running" and stage.time and "conclude_within" in values:
        await control.write(delete=[stage])  # reopening had turned the rule off
    await _show_in_status(service, name)
    return is_new


async def conclude(service: Service, name: str, arm: str | None = None) -> str:
    """Returns the winner, which is the leader unless `arm` names one."""
    _, settings = await find(service, name, for_change=True)
    stage = service.control.state.stage_of(name)
    if stage.state != "running" and stage.winner and arm in (None, stage.winner):
        return stage.winner
    check_not_archived(service.control.state, name)
    roster = service.mirror.rosters[name]
    if arm is None:
        if (arm := leader(roster, settings, service.clock())) is None:
            raise Conflict(f"experiment {name!r} has no leader yet; name the arm")
    elif not (number := roster.numbers.get(arm)):
        raise BadInput(f"experiment {name!r} has no arm {arm!r}")
    elif not roster.statistics(settings).in_play[number - 1]:
        raise Conflict(f"arm {arm!r} of {name!r} is paused or removed, so it cannot be the winner")
    await _enter(service, name, "concluded", arm)
    return arm


async def reopen(service: Service, name: str) -> None:
    """`conclude_within` then stays off until it is set again, or it would conclude at once."""
    record, settings = await find(service, name, for_change=True)
    state = service.control.state
    if state.stage_of(name).state != "running":
        restored: list[ControlRecord] = []
        if state.is_freed(name):
            check_room(state)
            arms = Remains.unpack(state.archives[name]).figures["arms"]
            if record.origin == "file" and name not in service.control.config.experiments:
                record = replace(record, origin="admin")  # or it would be retired at once
            restored = [record, *_arm_records(name, arms, settings)]
        await _enter(service, name, "running", None, *restored)


def _arm_records(name: str, arms: dict[str, Any], settings: Experiment) -> Iterator[ArmRecord]:
    """Those that give each arm the state that it had when the experiment was archived."""
    listed = {arm.name for arm in settings.arms} if settings.arms else arms.keys()
    for arm in {*listed, *arms}:
        state = arms[arm]["state"] if arm in arms else "removed"
        words = ["added"] * (arm not in listed and state != "removed") + [state] * (
            state != "in_play"
        )
        if words:
            yield ArmRecord(name, arm, " ".join(words))


async def archive(service: Service, name: str) -> str | None:
    """Returns the winner. One that is still running is concluded with its leader, if it has one."""
    _, settings = await find(service, name, for_change=True)
    stage = service.control.state.stage_of(name)
    if stage.state == "archived":
        return stage.winner
    roster = service.mirror.rosters[name]
    winner = stage.winner or leader(roster, settings, service.clock(), or_any=True)
    await _enter(service, name, "archived", winner)
    return winner


async def find(
    service: Service, name: str, for_change: bool = False
) -> tuple[ExperimentRecord, Experiment]:
    """Raises `NotFound`. Before a change, it brings the follower and the mirror up to date."""
    state = service.control.state
    if for_change or not state.record_of(name):
        await service.control.catch_up()
    record, settings = state.record_of(name), state.settings_of(name)
    if not record or not settings or record.retired:
        raise NotFound(f"unknown experiment {name!r}")
    if for_change:
        await _show_in_status(service, name)
    return record, settings


async def _enter(
    service: Service, name: str, state: ExperimentState, winner: str | None, *more: ControlRecord
) -> None:
    records = stage_records(name, state, winner, service.clock(), BY_HAND)
    await write_changes(service.control, *records, *more)
    await _show_in_status(service, name)


async def _show_in_status(service: Service, name: str) -> None:
    """The selectors would do this too, but a moment later, and only if one is running."""
    with service.mirror.store.reaching():
        await service.mirror.refresh()
        await sync_catalog(service.mirror, service.control.state, [name])
