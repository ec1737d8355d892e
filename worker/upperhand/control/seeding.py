"""Brings the configuration file's experiments into the control topic."""

from collections.abc import Collection, Mapping
from typing import Any

from msgspec.structs import replace

from upperhand.config import Config, Experiment, Metric
from upperhand.control.changes import describe_settings, new_change, surplus_changes
from upperhand.control.follower import ControlFollower, read_control
from upperhand.control.records import ControlRecord, ExperimentRecord, Scale
from upperhand.control.state import ControlState
from upperhand.control.writer import write_control
from upperhand.runtime import limits
from upperhand.runtime.errors import BadInput, Conflict, NotFound
from upperhand.streaming.clients import KafkaClients


async def seed_experiments(
    clients: KafkaClients,
    follower: ControlFollower,
    experiments: Mapping[str, Experiment],
    now_ms: int,
    overwrite: bool,
) -> None:
    """Writes the experiments that have no settings yet, and with `overwrite` all that differ.

    If any reward scale has changed, it raises `BadInput` and writes nothing.
    """
    await follower.catch_up()
    check_scales(follower.state, experiments)
    state = follower.state
    changed: list[ControlRecord] = []
    for name, experiment in experiments.items():
        known = state.experiment_records.get(name)
        may_write = overwrite or known is None or known.settings is None
        if not may_write or state.stage_of(name).state == "archived":
            continue
        if (record := record_of(name, experiment, now_ms, known)) != known:
            changed.append(record)
            if known and known.settings not in (None, record.settings):
                detail = describe_settings(known.settings or {}, record.settings or {})
                changed.append(new_change(name, now_ms, "set", detail, "file"))
    unused = [*follower.unused_parts(now_ms), *(c.key for c in surplus_changes(state, changed))]
    await write_control(clients, *changed, delete=unused)
    await follower.catch_up()


async def retire_experiments(
    clients: KafkaClients, follower: ControlFollower, keep: Collection[str]
) -> None:
    """Retires every experiment that a file defined, and that `keep` does not name."""
    await follower.catch_up()
    records = [r for r in follower.state.experiment_records.values() if r.origin == "file"]
    retired = [replace(r, retired=True) for r in records if r.name not in keep and not r.retired]
    await write_control(clients, *retired)
    await follower.catch_up()


def record_of(
    name: str, experiment: Experiment, now_ms: int, earlier: ExperimentRecord | None = None
) -> ExperimentRecord:
    """The record that puts these settings into force, and remembers the earlier windows."""
    windows, window = list(earlier.windows) if earlier else [], round(experiment.window * 1000)
    if not windows or windows[-1][1] != window:
        windows.append((max(now_ms, windows[-1][0] if windows else 0), window))
    settings = experiment.model_dump(mode="json", exclude_defaults=True)
    _check_metric_scales(name, (earlier and earlier.settings) or {}, experiment)
    shadow_until = earlier.shadow_until if earlier else 0
    before = earlier and Experiment.model_construct(**earlier.settings or {})
    if before and before.caller_chooses and not experiment.caller_chooses:
        shadow_until = now_ms
    scale = scale_of(experiment)
    record = ExperimentRecord(name, scale, settings, windows, shadow_until=shadow_until)
    if not (earlier and before):
        return record
    added = dict.fromkeys(experiment.metrics.keys() - before.metrics.keys(), now_ms)
    return replace(
        record,
        sticky_since=now_ms if experiment.sticky and not before.sticky else earlier.sticky_since,
        metrics_since=earlier.metrics_since | added,
    )


def known_experiments(state: ControlState, config: Config) -> dict[str, Experiment]:
    """For commands: the settings in force, and the file's for experiments that have not run."""
    return config.experiments | state.experiments


def find_experiment(state: ControlState, config: Config, name: str) -> Experiment:
    """One of `known_experiments`. Raises `BadInput` if it is unknown or its scale has changed."""
    if state.is_freed(name) and (archived := state.settings_of(name)):
        return archived
    experiments = known_experiments(state, config)
    check_known(name, experiments)
    check_scales(state, {name: experiments[name]})
    return experiments[name]


def check_known(name: str, names: Collection[str]) -> None:
    if name not in names:
        known = ", ".join(list(names)[:20]) or "none"
        raise NotFound(f"unknown experiment {name!r}; the configuration has: {known}")


def check_room(state: ControlState) -> None:
    if len(state.experiments) >= limits.EXPERIMENTS:
        raise Conflict(f"there are {limits.EXPERIMENTS:,} experiments already; archive some")


def check_not_archived(state: ControlState, name: str) -> None:
    if state.stage_of(name).state == "archived":
        raise Conflict(f"experiment {name!r} is archived; reopen it first")


async def read_experiment(clients: KafkaClients, name: str, to_change: bool = False) -> Experiment:
    """`find_experiment`, for a command that needs nothing else from the topic. It never writes."""
    state = await read_control(clients)
    if to_change:
        check_not_archived(state, name)
    return find_experiment(state, clients.config, name)


def scale_of(experiment: Experiment) -> Scale:
    return experiment.reward_type, experiment.low, experiment.high


def check_scales(state: ControlState, experiments: Mapping[str, Experiment]) -> None:
    for name, experiment in experiments.items():
        if known := state.experiment_records.get(name):
            check_scale(name, known.scale, experiment)


def check_scale(name: str, stored: Scale, experiment: Experiment) -> None:
    keys = "reward_type", "min", "max"
    for key, was, now in zip(keys, stored, scale_of(experiment), strict=True):
        if was != now:
            raise BadInput(
                f"experiments.{name}.{key} was {was!r} and is now {now!r}, which would mix scales "
                "in its statistics; change it back, or use a new experiment name"
            )


def _check_metric_scales(name: str, stored: Mapping[str, Any], experiment: Experiment) -> None:
    for metric, values in stored.get("metrics", {}).items():
        was, now = Metric.model_construct(**values), experiment.metrics.get(metric)
        if now and (was.reward_type, was.high) != (now.reward_type, now.high):
            raise BadInput(
                f"experiments.{name}.metrics.{metric} has another reward_type or max than before, "
                "which would mix scales in its statistics; change it back, or use a new metric name"
            )
