"""What an experiment earned: the log's figures, and the live funnel from Redis."""

from dataclasses import dataclass, replace
from datetime import datetime

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from upperhand.config import Config
from upperhand.control.seeding import read_experiment
from upperhand.evaluation.arrays import between
from upperhand.evaluation.comparison import HeavyUser
from upperhand.evaluation.report import REPORT_COLUMNS, Figures, figures_of
from upperhand.ledger.journal import Tally
from upperhand.ledger.roster import Roster
from upperhand.log import read_log
from upperhand.messages import to_time
from upperhand.policies import Counter
from upperhand.reports.status import read_rosters
from upperhand.runtime.clock import milliseconds
from upperhand.runtime.errors import Unreachable
from upperhand.store.connection import Store
from upperhand.streaming.clients import KafkaClients


@dataclass(frozen=True)
class Report:
    """One experiment's figures, and how to word them."""

    experiment: str
    made: datetime
    holdout: float
    arm_clicks: bool
    """Whether an arm's mean is a click rate."""
    clicks: bool
    """Whether a mean over several arms is one too, which unit rewards would undo."""
    funnel: dict[str, int]
    funnel_note: str
    figures: Figures

    def as_json(self) -> object:
        own = {"experiment": self.experiment, "time": self.made, "funnel": self.funnel}
        return msgspec.to_builtins(own | vars(self.figures))


async def make_report(
    clients: KafkaClients, name: str, since: int | None = None, until: int | None = None
) -> Report:
    experiment = await read_experiment(clients, name)
    log = between(await read_log(clients, name, REPORT_COLUMNS), since, until)
    figures = figures_of(log, experiment)
    if figures.heavy_users:
        # Names are most of a log's size, so they are read only when some are needed.
        users = await read_log(clients, name, ("user", "user_key"))
        figures = replace(figures, heavy_users=[_named(x, users) for x in figures.heavy_users])

    rewarded = "rated" if experiment.reward_type == "rating" else "rewarded"
    funnel, notes = {"closed": figures.live, rewarded: figures.rewarded}, []
    try:
        # Redis's counters have no times, so they cannot speak for a part of the log.
        roster = await _roster(clients.config, name) if since is None and until is None else None
    except Unreachable as error:
        roster, notes = None, [f"Selections are missing: {error}"]
    if roster:
        totals = roster.totals.sum(axis=0)
        counted = {"selections": totals[Counter.SELECTIONS], "pulls": totals[Counter.PULLS]}
        funnel = {step: int(count) for step, count in counted.items()} | funnel
        notes.append(f"Open decisions: {roster.tally(Tally.OPEN):,}.")
        notes.append(f"Unmatched feedback: {roster.tally(Tally.UNMATCHED):,}.")
    notes.append(f"Imported pulls: {figures.imported:,}.")
    if figures.unprompted:
        notes.append(f"Ratings with no decision: {figures.unprompted:,}.")

    arm_clicks = experiment.reward_type == "click"
    clicks = arm_clicks and all(arm.unit_reward == 1 for arm in experiment.arms or ())
    made, note = to_time(milliseconds()), " ".join(notes)
    return Report(name, made, experiment.holdout, arm_clicks, clicks, funnel, note, figures)


def _named(heavy: HeavyUser, users: pa.Table) -> HeavyUser:
    row = pc.index(users["user_key"], pa.scalar(int(heavy.user_key), pa.uint64())).as_py()
    return heavy if row < 0 else replace(heavy, user=users["user"][row].as_py())


async def _roster(config: Config, name: str) -> Roster | None:
    async with Store(config) as store:
        with store.reaching():
            rosters, _ = await read_rosters(store)
    return rosters.get(name) if rosters else None
