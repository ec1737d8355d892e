"""What `upperhand rebuild` does: a new ledger, and the models that should serve."""

from collections.abc import Sequence
from dataclasses import dataclass

from upperhand.admin import models
from upperhand.control.follower import ControlFollower
from upperhand.control.seeding import seed_experiments
from upperhand.ledger.counters.journal import Tally
from upperhand.recovery.rebuild import Rebuild, Steps
from upperhand.recovery.startup import upgrade
from upperhand.runtime.errors import BadInput
from upperhand.store import lifecycle
from upperhand.store.connection import Store
from upperhand.streaming.clients import KafkaClients

Period = tuple[int, int]


@dataclass(frozen=True)
class Summary:
    """What the new ledger holds."""

    outcomes: int
    open: int
    models: int
    excluded: Sequence[Period]
    cut_short: list[str]
    """Input topics that may no longer have held all the feedback of the open decisions."""


async def rebuild(
    clients: KafkaClients,
    exclude: Sequence[Period] = (),
    readmit: bool = False,
    steps: Steps = lambda step: lambda count: None,
) -> Summary:
    """`exclude` adds to the periods left out before, which `readmit` forgets first."""
    config = clients.config
    async with Store(config) as store, ControlFollower(clients) as control:
        # A wrong prefix or cluster must not cost an intact Redis its data.
        if not control.state.has_ledger:
            raise BadInput(f"Kafka has nothing to rebuild from under the prefix {config.prefix!r}")
        await clients.ensure_topics()
        async with clients.clock() as clock:
            await seed_experiments(clients, control, config.experiments, clock(), overwrite=False)
            with store.reaching():
                await upgrade(clients, store, control, clock, is_service=False)
                async with lifecycle.building(store):
                    await control.catch_up()
                    earlier = () if readmit else control.state.excluded_periods
                    # What has not happened yet cannot be judged.
                    past = [(start, min(end, clock())) for start, end in exclude]
                    periods = tuple(sorted({*earlier, *past}))
                    rebuilt = await Rebuild(clients, store, control, clock, steps).run(periods)
    steps("Restoring models")
    serving, rosters = await models.restore(clients), rebuilt.mirror.rosters.values()
    outcomes, still_open = (
        sum(r.outcomes for r in rosters),
        sum(r.tally(Tally.OPEN) for r in rosters),
    )
    return Summary(outcomes, still_open, len(serving), periods, rebuilt.cut_short)
