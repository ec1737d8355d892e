"""A spare ledger while it is filled, by a rebuild or by a migration."""

from collections.abc import Mapping

import numpy as np

from upperhand.control.follower import ControlFollower
from upperhand.ledger.capacity import Capacity
from upperhand.ledger.counters.facets import dense
from upperhand.ledger.counters.journal import COUNTERS, FacetSnapshot, Rows, Tally, adjustment
from upperhand.ledger.counters.mirror import Mirror
from upperhand.ledger.counters.roster import Roster
from upperhand.ledger.rules.verdicts import NEVER
from upperhand.ledger.session import Session
from upperhand.runtime.clock import Clock
from upperhand.store import lifecycle
from upperhand.store.catalog import Scale
from upperhand.store.connection import Store
from upperhand.store.ledger import LedgerChanged
from upperhand.store.lifecycle import Periods

FINAL_TALLIES = Tally.OUTCOMES, Tally.UNMATCHED, Tally.IMPORTS


async def open_spare(
    store: Store,
    control: ControlFollower,
    clock: Clock,
    excluded: Periods,
    catalog: Mapping[str, tuple[Scale, list[str]]],
    closed_before: int = 0,
) -> Session:
    """Call it under `lifecycle.building`. The `catalog`'s experiments and arms keep their order."""
    mirror = await Mirror.load(store, await lifecycle.create_spare(store, excluded, closed_before))
    await mirror.register({name: scale for name, (scale, _) in catalog.items()})
    for name, (_, arms) in catalog.items():
        await mirror.catalog.register_arms(mirror.rosters[name], arms, in_order=True)
    await mirror.refresh()
    # What was acknowledged must all come back, so nothing is refused.
    session = Session(mirror, control, clock, Capacity(NEVER, heeds_maxmemory=False))
    session.logged_before = np.zeros(1, np.int64)
    await session.follow_control()
    return session


async def add_final_counts(
    mirror: Mirror,
    roster: Roster,
    closed: Rows,
    tallies: Rows,
    facets: Mapping[int, FacetSnapshot] = {},
) -> None:
    """Once for each experiment. `closed` has a row for each of its first arms."""
    final = {tally: float(tallies[tally]) for tally in FINAL_TALLIES}
    changes = adjustment(roster.number, closed.reshape(-1, len(COUNTERS)), final)
    changes.facets = {
        code: adjustment(roster.number, dense(facet.closed, len(roster.arms)), {})
        for code, facet in facets.items()
    }
    await mirror.ledger.add_once(f"final counts {roster.number}", changes.encode())


async def put_in_use(session: Session, expected: str) -> None:
    """The rosters' evidence must be complete, because the snapshots are taken from it."""
    mirror = session.mirror
    await mirror.compact(session.clock())
    if not await lifecycle.switch(mirror.store, mirror.ledger.name, expected):
        raise LedgerChanged
