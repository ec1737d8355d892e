"""What an experiment earned: its verdict, and the sections that come from its log."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from upperhand.config import Config, Experiment
from upperhand.control.changes import changes_of
from upperhand.control.follower import read_control
from upperhand.control.seeding import find_experiment
from upperhand.evaluation import sampling
from upperhand.evaluation.comparison import HeavyUser
from upperhand.evaluation.report import REPORT_COLUMNS, Figures, figures_of
from upperhand.log.long_log import LongLog, open_long_log
from upperhand.messages import to_time
from upperhand.reports.blocks import Section
from upperhand.reports.changes import changes_section
from upperhand.reports.overview import Overview
from upperhand.reports.sections import SECTIONS
from upperhand.reports.sections.source import Source
from upperhand.reports.status import read_status
from upperhand.reports.verdict import arms_section, verdict_section
from upperhand.runtime.clock import milliseconds
from upperhand.runtime.errors import NotFound, Unreachable
from upperhand.store.connection import Store
from upperhand.streaming.clients import KafkaClients


@dataclass(frozen=True)
class Report:
    """One experiment's sections, of which the verdict is the first, and its log's figures."""

    experiment: str
    made: datetime
    scope: str
    """A sentence on which impressions the verdict covers."""
    sections: list[Section]
    figures: Figures

    def as_json(self) -> object:
        fields: dict[str, object] = {"experiment": self.experiment, "time": self.made}
        for section in self.sections:
            fields |= section.json or {}
        return msgspec.to_builtins(fields | vars(self.figures))


async def make_report(
    clients: KafkaClients,
    name: str,
    since: int | None = None,
    until: int | None = None,
    may_sample: bool = True,
) -> Report:
    control = await read_control(clients)
    experiment = find_experiment(control, clients.config, name)
    columns = list(dict.fromkeys([*columns_for(experiment), "identity"]))
    async with open_long_log(clients, name, columns, (since, until)) as whole:
        figures, log = _figures(whole, experiment, may_sample)
    if figures.heavy_users:
        # Names are most of a log's size, so they are read only when some are needed.
        figures = with_users_named(figures, await _rows_of_heavy_users(clients, name, figures))

    status, scope = None, "It covers the impressions whose window has ended."
    if since is None and until is None:  # Redis's counters cannot speak for a part of the log.
        try:
            status = await _status(clients.config, name)
        except NotFound:  # Redis has not heard of it yet, or has lost it.
            pass
        except Unreachable as error:
            scope += f" The live counts are missing: {error}"
    else:
        start, end = (f"{to_time(t or 0):%Y-%m-%d %H:%M}" for t in (since, until))
        period = f" from {start}" * (since is not None) + f" until {end}" * (until is not None)
        scope = f"It covers the impressions{period} whose window has ended."

    overview = Overview(name, experiment, control.stage_of(name), status)
    if status and overview.total("pulls") >= figures.live:
        verdict, scope = overview.live_verdict(), "It covers every impression so far."
    else:
        verdict = overview.logged_verdict(figures)
    if figures.sampled is not None:
        scope += (
            f" The log has {figures.outcomes:,} outcomes. Its counts by arm and over time are "
            f"exact, and its other figures are from a sample of users, with {figures.sampled:,}."
        )
    sections = [verdict_section(verdict, overview), arms_section(verdict, overview)]
    sections += await sections_of(Source(overview, log, figures, clients))
    sections.append(changes_section(changes_of(control, name)))
    return Report(name, to_time(milliseconds()), scope, sections, figures)


def _figures(log: LongLog, experiment: Experiment, may_sample: bool) -> tuple[Figures, pa.Table]:
    if may_sample and len(log) > sampling.MOST_ROWS:
        return sampling.sampled_figures(log.parts, experiment)
    table = pa.concat_tables(log.parts(columns_for(experiment))).unify_dictionaries()
    return figures_of(table, experiment), table


async def _rows_of_heavy_users(clients: KafkaClients, name: str, figures: Figures) -> pa.Table:
    keys = pa.array([int(heavy.user_key) for heavy in figures.heavy_users], pa.uint64())
    async with open_long_log(clients, name, ("user", "user_key")) as log:
        found = (part.filter(pc.is_in(part["user_key"], keys)) for part in log.parts())
        return pa.concat_tables(part.group_by(part.column_names).aggregate([]) for part in found)


def columns_for(experiment: Experiment) -> list[str]:
    further = (column for maker in SECTIONS for column in maker.columns(experiment))
    return list(dict.fromkeys([*REPORT_COLUMNS, *further]))


async def sections_of(source: Source) -> list[Section]:
    return [section for maker in SECTIONS if (section := await maker.make(source))]


def with_users_named(figures: Figures, users: pa.Table) -> Figures:
    def named(heavy: HeavyUser) -> HeavyUser:
        row = pc.index(users["user_key"], pa.scalar(int(heavy.user_key), pa.uint64())).as_py()
        return heavy if row < 0 else replace(heavy, user=users["user"][row].as_py())

    return replace(figures, heavy_users=list(map(named, figures.heavy_users)))


async def _status(config: Config, name: str) -> dict[str, Any] | None:
    async with Store(config) as store:
        found = await read_status(config, store, name)
    return found["experiments"][name] if found["ledger"] else None
