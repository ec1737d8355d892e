"""Lists, rolls back and restores models with no trainer running, and asks one to retrain."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from upperhand.control.follower import ControlFollower, read_control
from upperhand.control.model_history import ModelHistory
from upperhand.control.records import RetrainRequest, Rollback
from upperhand.control.seeding import find_experiment
from upperhand.control.writer import write_control
from upperhand.models.registry import ModelRegistry
from upperhand.runtime.clock import Clock, milliseconds
from upperhand.runtime.errors import BadInput
from upperhand.store.connection import Store
from upperhand.streaming.clients import KafkaClients


@asynccontextmanager
async def open_registry(clients: KafkaClients) -> AsyncIterator[ModelRegistry]:
    """It goes by the broker's clock, so that a wrong local one cannot make models expire."""
    await clients.ensure_topics()
    async with (
        Store(clients.config) as store,
        ControlFollower(clients) as follower,
        clients.clock() as clock,
    ):
        yield ModelRegistry(clients, follower, store, clock)


async def history_of(clients: KafkaClients, experiment: str) -> ModelHistory:
    state = await read_control(clients)
    find_experiment(state, clients.config, experiment)
    return state.history(experiment)


async def retrain(
    clients: KafkaClients, experiment: str, wait: bool = False, clock: Clock = milliseconds
) -> ModelHistory:
    """The request stands until a trainer has answered it."""
    async with ControlFollower(clients) as follower:
        find_experiment(follower.state, clients.config, experiment)
        await clients.ensure_topics()
        await write_control(clients, RetrainRequest(experiment, secrets.token_hex(8), clock()))
        await follower.catch_up()
        while wait and follower.state.history(experiment).retrain_is_wanted:
            await asyncio.sleep(0.1)
            await follower.catch_up()
    if wait:
        await restore(clients)
    return follower.state.history(experiment)


async def roll_back(
    clients: KafkaClients, experiment: str, version: int | None = None, clock: Clock = milliseconds
) -> ModelHistory:
    """To `version`, or to the one before that which serves. Version 0 is no model at all."""
    history = await history_of(clients, experiment)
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
    async with open_registry(clients) as registry:
        await write_control(clients, Rollback(experiment, version, clock()))
        await registry.reconcile()
    return await history_of(clients, experiment)


async def lift_rollback(clients: KafkaClients, experiment: str) -> ModelHistory:
    rollback = (await history_of(clients, experiment)).rollback
    async with open_registry(clients) as registry:
        await write_control(clients, delete=[rollback] if rollback else [])
        await registry.reconcile()
    return await history_of(clients, experiment)


async def restore(clients: KafkaClients) -> dict[str, int]:
    """Makes Redis serve what Kafka says it should. Returns each experiment's serving version."""
    async with open_registry(clients) as registry:
        return {name: model.version for name, model in (await registry.reconcile()).items()}
