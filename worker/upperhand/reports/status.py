"""What the ledger holds for each experiment."""

from typing import Any

import numpy as np

from upperhand.config import Config, Experiment
from upperhand.control.seeding import check_known, check_scale, scale_of
from upperhand.ledger.journal import Tally
from upperhand.ledger.mirror import Mirror
from upperhand.ledger.roster import Roster
from upperhand.policies import Counter, summarise
from upperhand.recovery.migration.format1 import OldLedger
from upperhand.runtime.clock import milliseconds
from upperhand.store import lifecycle
from upperhand.store.connection import Store
from upperhand.store.models import Models

_COUNTS = (Counter.SELECTIONS, Counter.PULLS, Counter.OBSERVED, Counter.IMPORTED_PULLS)
_SUMS = (Counter.REWARD_SUM, Counter.IMPORTED_REWARD_SUM)


async def read_rosters(store: Store) -> tuple[dict[str, Roster] | None, dict[str, object]]:
    """None if there is no ledger. Also the settings that the service has put into force."""
    if mirror := await Mirror.load_if_any(store):
        return mirror.rosters, await mirror.catalog.settings()
    if await lifecycle.has_older_data(store):
        return {roster.name: roster for roster in (await OldLedger(store).rosters()).values()}, {}
    return None, {}


async def read_status(config: Config, store: Store, only: str | None = None) -> dict[str, Any]:
    """`ledger` is false when Redis holds nothing: before the first run, or after a wipe."""
    with store.reaching():
        rosters, settings = await read_rosters(store)
        serving = await Models(store).serving()
    names = dict.fromkeys([*config.experiments, *(name for name in settings if settings[name])])
    if only is not None:
        check_known(only, names)
    found = {}
    for name in names if only is None else [only]:
        in_force = settings.get(name)
        experiment = Experiment.model_validate(in_force) if in_force else config.experiments[name]
        roster = (rosters or {}).get(name) or Roster(name, 0, scale_of(experiment))
        check_scale(name, roster.scale, config.experiments.get(name, experiment))
        found[name] = {
            "arms": _arms(roster, experiment, milliseconds()),
            "open": roster.tally(Tally.OPEN),
            "waiting": roster.tally(Tally.WAITING),
            "outcomes": roster.outcomes,
            "unmatched": roster.tally(Tally.UNMATCHED),
            "model": serving[name].version if name in serving else None,
        }
    return {"ledger": rosters is not None, "experiments": found}


def _arms(roster: Roster, experiment: Experiment, now: int) -> dict[str, dict[str, Any]]:
    roster.add_arms([arm.name for arm in experiment.arms or () if arm.name not in roster.numbers])
    if not roster.arms:
        return {}
    roster.configure(experiment)
    roster.review(now)
    statistics = roster.statistics(experiment)
    summary = summarise(roster.rules, statistics)
    states = np.where(statistics.in_play, "in_play", "removed")
    states[[arm - 1 for arm in roster.states if roster.is_paused(arm)]] = "paused"
    totals = roster.totals
    columns = {
        **{counter.name.lower(): totals[:, counter].astype(int) for counter in _COUNTS},
        **{counter.name.lower(): totals[:, counter] for counter in _SUMS},
        "state": states,
        "mean": summary.mean,
        "low": summary.low,
        "high": summary.high,
        "probability_best": summary.probability_best,
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return {
        arm: dict(zip(columns, row, strict=True))
        for arm, row in zip(roster.arms, rows, strict=True)
    }
