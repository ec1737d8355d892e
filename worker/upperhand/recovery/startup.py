"""What the service, and any command that writes, does first."""

from contextlib import suppress

from upperhand.config import Config
from upperhand.control.topic import Control, read_control, write_control
from upperhand.runtime.errors import BadInput, UpperhandError
from upperhand.store import catalog
from upperhand.store.catalog import ArmState
from upperhand.store.connection import Store
from upperhand.store.lifecycle import Stage, stage_of
from upperhand.store.mirror import LedgerChanged, Mirror
from upperhand.streaming.topics import ensure_topics


class Wiped(UpperhandError):
    def __init__(self, store: Store, config: Config) -> None:
        super().__init__(
            f"Redis at {store.address} does not have the data that Kafka shows it had for the "
            f"prefix {config.prefix!r}; run `upperhand rebuild`, or let it finish"
        )


async def open_ledger(config: Config, store: Store) -> Mirror:
    """Creates the topics and the ledger if this is the first use, and registers the experiments."""
    if (policy := await store.eviction_policy() or "").startswith("allkeys"):
        raise BadInput(
            f"Redis at {store.address} has maxmemory-policy {policy}, which would delete "
            "statistics in silence; set it to noeviction"
        )
    await ensure_topics(config)
    control = await read_control(config)
    with store.reaching():
        # The mark goes to Kafka only once the ledger exists, so a mark without one means a loss.
        if ("ledger",) not in control and await stage_of(store) is None:
            await catalog.create_ledger(store)
        for _ in range(5):  # a selector that recovers gives the ledger a new id
            await check_in_use(config, store)
            await register(config, store, control)
            with suppress(LedgerChanged):
                return await Mirror.load(store)
    raise Wiped(store, config)


async def check_in_use(config: Config, store: Store) -> None:
    if await stage_of(store) is not Stage.IN_USE:
        raise Wiped(store, config)


async def register(config: Config, store: Store, control: Control) -> None:
    news: Control = {("ledger",): {}}
    check_scales(config, control)
    for name, experiment in config.experiments.items():
        news["experiment", name] = {"scale": catalog.scale_of(experiment)}
    await catalog.register_experiments(store, config.experiments)
    if news.keys() - control.keys():
        await write_control(config, {key: news[key] for key in news.keys() - control.keys()})


def check_scales(config: Config, control: Control) -> None:
    for name, experiment in config.experiments.items():
        if known := control.get(("experiment", name)):
            catalog.check_scale(name, tuple(known["scale"]), experiment)


async def apply_arm_changes(mirror: Mirror, control: Control) -> None:
    """Makes Redis agree with the added and paused arms that these control records name."""
    for key, value in control.items():
        if key[0] == "arm" and (roster := mirror.rosters.get(key[1])):
            if key[2] not in roster.numbers:
                await catalog.register_arms(mirror.store, roster.number, [key[2]])
                await mirror.refresh()
            arm, state = roster.numbers.get(key[2]), ArmState.parse(value["state"])
            if arm and roster.states.get(arm) != state:
                await catalog.set_arm_state(mirror.store, roster.number, arm, state)
    await mirror.refresh()


async def restore_arms(config: Config, mirror: Mirror) -> Control:
    """Applies every change of arms, again if someone made one meanwhile. Returns all of control."""
    applied: Control = {}
    while True:
        control = await read_control(config)
        changes = {key: value for key, value in control.items() if key[0] == "arm"}
        if changes == applied:
            return control
        await apply_arm_changes(mirror, applied := changes)
