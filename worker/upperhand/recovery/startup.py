"""Finds the ledger in use. The service, and any command that writes, does this first."""

from upperhand.config import Config
from upperhand.control.follower import ControlFollower
from upperhand.control.records import LedgerMark
from upperhand.control.seeding import seed_experiments
from upperhand.control.writer import write_control
from upperhand.ledger.counters.mirror import Mirror
from upperhand.ledger.experiments.catalog import sync_catalog
from upperhand.runtime.clock import Clock, milliseconds
from upperhand.runtime.errors import BadInput, UpperhandError
from upperhand.store import lifecycle
from upperhand.store.connection import Store
from upperhand.streaming.clients import KafkaClients

_ATTEMPTS = 5


class Wiped(UpperhandError):
    """Redis has no ledger, though Kafka shows that it had one."""

    def __init__(self, store: Store, config: Config) -> None:
        super().__init__(
            f"Redis at {store.address} does not have the data that Kafka shows it had for the "
            f"prefix {config.prefix!r}; run `upperhand rebuild`, or let it finish"
        )


async def check_eviction(store: Store) -> None:
    if (policy := await store.eviction_policy() or "").startswith("allkeys"):
        raise BadInput(
            f"Redis at {store.address} has maxmemory-policy {policy}, which would delete "
            "statistics in silence; set it to noeviction"
        )


async def open_for_command(clients: KafkaClients, store: Store, only: str | None = None) -> Mirror:
    """Creates the topics and the ledger if this is the first use, and registers the experiments.

    The mirror may be of `only` one of them.
    """
    await check_eviction(store)
    await clients.ensure_topics()
    async with ControlFollower(clients) as control:
        mirror = await open_ledger(clients, store, control, milliseconds, False, only)
        new = [
            name
            for name in control.state.experiment_records
            if name not in mirror.rosters and only in (None, name)
        ]
        with store.reaching():
            await sync_catalog(mirror, control.state, new)
    return mirror


async def open_ledger(
    clients: KafkaClients,
    store: Store,
    control: ControlFollower,
    clock: Clock,
    is_service: bool,
    only: str | None = None,
) -> Mirror:
    """Seeds the file's new experiments, and creates or migrates the ledger if it must."""
    await seed_experiments(clients, control, clients.config.experiments, clock(), overwrite=False)
    with store.reaching():
        await upgrade(clients, store, control, clock, is_service)
        # The mark goes to Kafka only once the ledger exists, so a mark without one means a loss.
        if not control.state.has_ledger:
            await _create(store, control)
            await write_control(clients, LedgerMark())
        if mirror := await Mirror.load_if_any(store, _ATTEMPTS, only):
            return mirror
    raise Wiped(store, clients.config)


async def upgrade(
    clients: KafkaClients, store: Store, control: ControlFollower, clock: Clock, is_service: bool
) -> None:
    if await lifecycle.has_older_data(store):
        from upperhand.recovery.migration.convert import migrate  # which loads the compiler

        await migrate(clients, store, control, clock, is_service)


async def _create(store: Store, control: ControlFollower) -> None:
    async with lifecycle.building(store):
        if not await lifecycle.name_in_use(store):
            spare = await lifecycle.create_spare(store, control.state.excluded_periods)
            await lifecycle.switch(store, spare, expected="")
