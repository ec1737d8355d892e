"""What the ledger holds for each experiment."""

from typing import Any, NamedTuple

import numpy as np

from upperhand.config import Config, Experiment
from upperhand.control.archive import Remains
from upperhand.control.records import Archive
from upperhand.control.seeding import check_known, check_scale, scale_of
from upperhand.control.state import parse_settings
from upperhand.ledger.choosing.slates import positions_of, with_positions
from upperhand.ledger.counters.journal import Tally
from upperhand.ledger.counters.mirror import Mirror
from upperhand.ledger.counters.roster import Roster
from upperhand.ledger.experiments.catalog import Listing
from upperhand.ledger.experiments.guardrails import Pauses
from upperhand.policies import Counter, summarise
from upperhand.recovery.migration.format1 import OldLedger
from upperhand.reports.metric_status import add_metrics
from upperhand.runtime.clock import milliseconds
from upperhand.runtime.errors import Conflict
from upperhand.store import lifecycle
from upperhand.store.connection import Store
from upperhand.store.models import Models, Serving

_COUNTS = (Counter.SELECTIONS, Counter.PULLS, Counter.OBSERVED, Counter.IMPORTED_PULLS)
_SUMS = (Counter.REWARD_SUM, Counter.IMPORTED_REWARD_SUM)


class Stored(NamedTuple):
    """What Redis holds of the experiments. `rosters` is None if there is no ledger."""

    rosters: dict[str, Roster] | None
    listings: dict[str, Listing]
    archives: dict[str, Archive]
    """Of the experiments of which nothing else is left."""

    def names(self, config: Config) -> list[str]:
        in_force = sorted(name for name, listing in self.listings.items() if listing.settings)
        return list(dict.fromkeys([*config.experiments, *in_force, *sorted(self.archives)]))

    def experiment(self, config: Config, name: str) -> tuple[Experiment, Roster]:
        """The settings that the service has put into force, or else the file's."""
        if name in self.archives:
            raise Conflict(f"experiment {name!r} is archived")
        if not (settings := self.listings.get(name, Listing()).settings):
            check_known(name, config.experiments)
        experiment = parse_settings(settings) if settings else config.experiments[name]
        if not (roster := (self.rosters or {}).get(name)):
            roster = Roster(name, 0, scale_of(experiment))
        if not settings:  # It has not run with these settings.
            listed = [arm.name for arm in experiment.arms or ()]
            roster.add_arms([arm for arm in listed if arm not in roster.numbers])
        return experiment, roster


async def read_stored(store: Store, only: str | None = None) -> Stored:
    if mirror := await Mirror.load_if_any(store, only=only):
        listings = await mirror.catalog.listings(Listing, only)
        archives = await mirror.catalog.archives(Archive, only)
        freed = {name: archive for name, archive in archives.items() if name not in listings}
        return Stored(mirror.rosters, listings, freed)
    if await lifecycle.has_older_data(store):
        return Stored({r.name: r for r in (await OldLedger(store).rosters()).values()}, {}, {})
    return Stored(None, {}, {})


async def read_status(config: Config, store: Store, only: str | None = None) -> dict[str, Any]:
    """`ledger` is false when Redis holds nothing: before the first run, or after a wipe."""
    with store.reaching():
        stored, serving = await read_stored(store, only), await Models(store).serving()
    found = {}
    for name in stored.names(config) if only is None else [only]:
        if name in stored.archives:
            found[name] = archived_status(stored.archives[name])
            continue
        experiment, roster = stored.experiment(config, name)
        check_scale(name, roster.scale, config.experiments.get(name, experiment))
        listing, model = stored.listings.get(name, Listing()), serving.get(name)
        figures = experiment_figures(roster, experiment, model, milliseconds(), listing.pauses)
        found[name] = {"state": listing.state, "winner": listing.winner} | figures
    return {"ledger": stored.rosters is not None, "experiments": found}


def experiment_figures(
    roster: Roster, experiment: Experiment, model: Serving | None, now: int, pauses: Pauses | None
) -> dict[str, Any]:
    """An experiment's part of the status, but for `state` and `winner`."""
    arms = _arms(roster, experiment, now)
    add_metrics(arms, roster, experiment, pauses)
    return {
        "arms": arms,
        "open": roster.tally(Tally.OPEN),
        "waiting": roster.tally(Tally.WAITING),
        "outcomes": roster.outcomes,
        "unmatched": roster.tally(Tally.UNMATCHED),
        "model": model.version if model else None,
        "position_bias": positions_of(roster, experiment).bias.tolist()
        if experiment.slate
        else [1.0],
    }


def archived_status(archive: Archive) -> dict[str, Any]:
    return {"state": "archived", "winner": archive.winner} | Remains.unpack(archive).figures


def _arms(roster: Roster, experiment: Experiment, now: int) -> dict[str, dict[str, Any]]:
    if not roster.arms:
        return {}
    roster.configure(experiment)
    roster.review(now)
    statistics = with_positions(roster.statistics(experiment), roster, experiment)
    summary = summarise(roster.rules, statistics)
    states = np.where(statistics.in_play, "in_play", "removed")
    states[[arm - 1 for arm in roster.states if roster.is_paused(arm)]] = "paused"
    totals = roster.totals
    columns = {
        **{counter.name.lower(): totals[:, counter].astype(int) for counter in _COUNTS},
        **{counter.name.lower(): totals[:, counter] for counter in _SUMS},
        **({"users": statistics.totals[:, Counter.PULLS].astype(int)} if experiment.sticky else {}),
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
        if arm
    }
