"""What the ledger holds for each experiment."""

from typing import Any

import numpy as np

from upperhand.config import Config, Experiment
from upperhand.policies import Counter, summarise
from upperhand.store.catalog import ArmState, check_scale, ledger_id, scale_of
from upperhand.store.connection import Store
from upperhand.store.mirror import LedgerChanged, Mirror
from upperhand.store.models import Models
from upperhand.store.records import Tally
from upperhand.store.roster import Roster, rules_of

_COUNTS = (Counter.SELECTIONS, Counter.PULLS, Counter.OBSERVED, Counter.IMPORTED_PULLS)
_SUMS = (Counter.REWARD_SUM, Counter.IMPORTED_REWARD_SUM)


async def mirror_if_any(store: Store) -> Mirror | None:
    """None before the first run, after a wipe, and during a rebuild."""
    try:
        return await Mirror.load(store) if await ledger_id(store) else None
    except LedgerChanged:
        return None


async def read_status(config: Config, store: Store, only: str | None = None) -> dict[str, Any]:
    """`ledger` is false when Redis holds nothing: before the first run, or after a wipe."""
    experiments = config.experiments if only is None else {only: config.experiment(only)}
    with store.reaching():
        mirror = await mirror_if_any(store)
        serving = await Models(store).serving()
    found, rosters = {}, mirror.rosters if mirror else {}
    for name, experiment in experiments.items():
        roster = rosters.get(name) or Roster(name, 0, scale_of(experiment))
        check_scale(name, roster.scale, experiment)
        found[name] = {
            "arms": _arms(roster, experiment),
            "open": roster.tally(Tally.OPEN),
            "outcomes": roster.outcomes,
            "unmatched": roster.tally(Tally.UNMATCHED),
            "model": serving[name].version if name in serving else None,
        }
    return {"ledger": mirror is not None, "experiments": found}


def _arms(roster: Roster, experiment: Experiment) -> dict[str, dict[str, Any]]:
    roster.add_arms([arm.name for arm in experiment.arms or () if arm.name not in roster.numbers])
    if not roster.arms:
        return {}
    statistics = roster.statistics(experiment)
    summary = summarise(rules_of(experiment), statistics)
    states = np.where(statistics.in_play, "in_play", "removed")
    states[[arm - 1 for arm, state in roster.states.items() if ArmState.PAUSED in state]] = "paused"
    totals = statistics.totals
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
