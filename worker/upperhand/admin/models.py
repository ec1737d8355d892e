"""Lists, rolls back and restores models with no trainer running, and asks one to retrain."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from upperhand.config import Config
from upperhand.control.topic import read_control, write_control
from upperhand.models.history import History, Retrain, Rollback, as_value, histories_of
from upperhand.models.registry import Shelf
from upperhand.runtime.clock import milliseconds
from upperhand.runtime.errors import BadInput
from upperhand.store.connection import Store
from upperhand.streaming.reader import Reader
from upperhand.streaming.topics import ensure_topics


@asynccontextmanager
async def open_shelf(config: Config) -> AsyncIterator[Shelf]:
    await ensure_topics(config)
    async with Store(config) as store, Reader(config) as reader:
        yield Shelf(config, store, reader)


async def history_of(config: Config, experiment: str) -> History:
    config.experiment(experiment)
    return histories_of(await read_control(config))[experiment]


async def retrain(config: Config, experiment: str, wait: bool = False) -> History:
    """The request stands until a trainer has answered it."""
    config.experiment(experiment)
    await ensure_topics(config)
    request = Retrain(secrets.token_hex(8), time=milliseconds())
    await write_control(config, {("retrain", experiment): as_value(request)})
    while (history := await history_of(config, experiment)).retrain_is_wanted and wait:  # noqa: ASYNC110
        await asyncio.sleep(0.5)
    if wait:
        await restore(config)
    return history


async def roll_back(config: Config, experiment: str, version: int | None = None) -> History:
    """To `version`, or to the one before that which serves. Version 0 is no model at all."""
    history = await history_of(config, experiment)
    kept = ", ".join(map(str, sorted(history.versions))) or "none"
    if version is None:
        current = history.rollback.version if history.rollback else history.serving
        earlier = [v for v in history.versions if current is None or v < current]
        if not earlier:
            raise BadInput(
                f"{experiment!r} has no earlier model (versions kept: {kept}); --to 0 serves none"
            )
        version = max(earlier)
    elif version and version not in history.versions:
        raise BadInput(f"{experiment!r} has no version {version} (versions kept: {kept})")
    rollback = as_value(Rollback(version, time=milliseconds()))
    async with open_shelf(config) as shelf:
        return (await shelf.change({("rollback", experiment): rollback})).histories[experiment]


async def lift_rollback(config: Config, experiment: str) -> History:
    config.experiment(experiment)
    async with open_shelf(config) as shelf:
        return (await shelf.change({("rollback", experiment): None})).histories[experiment]


async def restore(config: Config) -> dict[str, int]:
    """Makes Redis serve what Kafka says it should. Returns each experiment's serving version."""
    async with open_shelf(config) as shelf:
        return {name: model.version for name, model in (await shelf.settle()).serving().items()}
