"""What the service, and any command that writes, does first."""

from upperhand.config import Config
from upperhand.errors import UpperhandError
from upperhand.store import catalog
from upperhand.store.catalog import ArmState
from upperhand.store.connection import Store
from upperhand.store.mirror import LedgerChanged, Mirror
from upperhand.streaming.control import Control, read_control, write_control
from upperhand.streaming.topics import ensure_topics


class Wiped(UpperhandError):
    def __init__(self, store: Store, config: Config) -> None:
        super().__init__(
            f"Redis at {store.address} does not have the data that Kafka shows it had for the "
            f"prefix {config.prefix!r}; run `upperhand rebuild`, or let it finish"
        )


async def open_ledger(config: Config, store: Store) -> Mirror:
    """Creates the topics and the ledger if this is the first use, and registers the experiments."""
    await ensure_topics(config)
    control = await read_control(config)
    with store.reaching():
        # The mark goes to Kafka only once the ledger exists, so a mark without one means a loss.
        if not await catalog.ledger_id(store):
            if ("ledger",) in control:
                raise Wiped(store, config)
            await catalog.create_ledger(store)
        await register(config, store, control)
        try:
            return await Mirror.load(store)
        except LedgerChanged:
            raise Wiped(store, config) from None


async def register(config: Config, store: Store, control: Control) -> None:
    news: Control = {("ledger",): {}}
    for name, experiment in config.experiments.items():
        if known := control.get(("experiment", name)):
            catalog.check_scale(name, tuple(known["scale"]), experiment)
        news["experiment", name] = {"scale": catalog.scale_of(experiment)}
    await catalog.register_experiments(store, config.experiments)
    if news.keys() - control.keys():
        await write_control(config, {key: news[key] for key in news.keys() - control.keys()})


async def apply_arm_changes(mirror: Mirror, control: Control) -> None:
    """Makes Redis agree with the added and paused arms that these control records name."""
    for key, value in control.items():
        if key[0] == "arm" and (roster := mirror.rosters.get(key[1])):
            if key[2] not in roster.numbers:
                await catalog.register_arms(mirror.store, roster.number, [key[2]])
                await mirror.refresh()
            if arm := roster.numbers.get(key[2]):
                state = ArmState.parse(value["state"])
                await catalog.set_arm_state(mirror.store, roster.number, arm, state)
    await mirror.refresh()
