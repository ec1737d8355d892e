"""Checks everything that the service depends on, and changes nothing."""

import os
from collections.abc import AsyncIterator, Iterator

from upperhand.config import Config
from upperhand.control.follower import read_control
from upperhand.doctor.clock import check_clock
from upperhand.doctor.finding import Finding
from upperhand.doctor.inputs import check_inputs
from upperhand.doctor.kafka import check_kafka
from upperhand.doctor.redis import check_ledger, check_redis
from upperhand.doctor.registry import check_registry
from upperhand.runtime.errors import BadInput, Unreachable
from upperhand.store.connection import Store
from upperhand.store.inspection import inspect_redis
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.inspection import inspect_kafka
from upperhand.web.access import check_exposure

__all__ = ["Finding", "examine"]


async def examine(config: Config) -> AsyncIterator[Finding]:
    """Goes on past a server that does not answer, so that one run finds all that it can."""
    for finding in _check_machine(config):
        yield finding

    if config.kafka.schema_registry:
        yield await check_registry(config)

    had_ledger, with_all = False, config
    try:
        facts = await inspect_kafka(config)
        for finding in check_kafka(config, facts):
            yield finding
        readable = {name for name, topic in facts.topics.items() if "Read" not in topic.denied}
        if config.topics.control in readable:
            control = await read_control(KafkaClients(config))
            had_ledger = control.has_ledger
            in_force = {name: control.settings_of(name) for name in control.names()}
            with_all = config.model_copy(update={"experiments": in_force | config.experiments})
        for finding in await check_inputs(with_all, readable):
            yield finding
        if readable >= {config.topics.models, config.topics.selections}:
            yield await check_clock(KafkaClients(config), facts.selector_runs)
    except (Unreachable, BadInput) as error:
        yield Finding("problem", "Kafka", str(error), "Start Kafka, or mend the [kafka] section.")

    try:
        async with Store(config) as store:
            for finding in check_redis(store.address, await inspect_redis(store)):
                yield finding
            yield await check_ledger(config, store, had_ledger)
    except (Unreachable, BadInput) as error:
        yield Finding("problem", "Redis", str(error), "Start Redis, or mend the [redis] section.")


def _check_machine(config: Config) -> Iterator[Finding]:
    if names := [*config.experiments, *config.templates]:
        yield Finding("ok", "experiments", ", ".join(names[:20]))
    elif config.http.admin_token:
        yield Finding("ok", "experiments", "none in the file; the admin API can create them")
    else:
        remedy = "Add an [experiments.NAME] section."
        yield Finding("problem", "experiments", "none, so the service will not start", remedy)
    try:
        check_exposure(config)
    except BadInput as error:
        yield Finding("problem", "http", str(error), "Set UPPERHAND_HTTP__TOKEN to a secret.")
    folder = config.data_dir.absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        remedy = "Where a trainer runs, point data_dir to a folder that it may write to."
        yield Finding("warning", "data_dir", f"{nearest} is not a writable folder", remedy)
