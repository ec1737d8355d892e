"""Concludes and archives experiments by their rules, and frees those that are archived."""

import asyncio
import heapq
from functools import partial
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

from upperhand.control.archive import Remains
from upperhand.control.changes import recorded_changes
from upperhand.control.records import Archive, ControlRecord
from upperhand.control.stages import stage_records, write_changes
from upperhand.evaluation.stopping import Claim, renewed
from upperhand.ledger.counters.backlog import Backlog
from upperhand.ledger.counters.final_totals import counters_of
from upperhand.ledger.counters.journal import Tally
from upperhand.ledger.counters.mirror import JournalEntry
from upperhand.ledger.counters.roster import Roster
from upperhand.ledger.experiments.activity import REQUESTED, noting_delay
from upperhand.ledger.experiments.catalog import sync_catalog
from upperhand.ledger.experiments.conclusion import leader
from upperhand.ledger.experiments.guardrails import harms_of, pauses_of
from upperhand.ledger.experiments.served import GRACE, ServedExperiment
from upperhand.ledger.session import Session
from upperhand.recovery.checkpoints import delete_counts, wait_for_delivery
from upperhand.reports.status import experiment_figures
from upperhand.streaming.clients import KafkaClients

_AT_ONCE = 1000
_DELIVERY_WITHIN = 10.0
_ESTIMATES = "mean", "low", "high", "probability_best"


class Lifecycle:
    """The chores of the leading selector, for one session. Each is safe to repeat."""

    def __init__(self, clients: KafkaClients, session: Session) -> None:
        self._clients, self.session, self._state = clients, session, session.control.state
        self._counted = Backlog(session.mirror)
        self._claims = WeakKeyDictionary[Roster, Claim]()
        self._taken = -1
        self._idle_at: dict[str, int] = {}
        """For each experiment with `archive_after`, when to look at it next."""
        self._looks: list[tuple[int, str]] = []
        self._ending: set[str] = set()
        """The archived experiments that still have records, or a roster under their name."""

    async def run(self) -> None:
        await self.session.follow_control()
        self._take_up_changes()
        await self._conclude_those_settled()
        await self._archive_those_idle()
        await self._pack_those_archived()
        await self._free_rosters()

    def _take_up_changes(self) -> None:
        state, rosters = self._state, self.session.mirror.rosters
        names = state.changed_experiments.since(self._taken)
        self._taken = state.changed_experiments.count
        for name in {*state.experiment_records, *rosters} if names is None else names:
            settings = state.experiments.get(name)
            self._idle_at.pop(name, None)
            self._ending.discard(name)
            if state.stage_of(name).state == "archived":
                self._ending.add(name)
            elif settings and settings.archive_after:
                self._look_at(name, 0)

    def _look_at(self, name: str, time: int) -> None:
        self._idle_at[name] = time
        heapq.heappush(self._looks, (time, name))
        if len(self._looks) > 2 * len(self._idle_at) + _AT_ONCE:
            self._looks = sorted((time, name) for name, time in self._idle_at.items())

    async def _conclude_those_settled(self) -> None:
        session, winners = self.session, {}
        async for roster in self._counted.some():
            if self._state.is_freed(roster.name):  # A selector that was behind has registered it.
                self._ending.add(roster.name)
            experiment, claim = session.running.get(roster.name), self._claims.pop(roster, None)
            if experiment and (tolerance := self._tolerance_of(experiment)):
                if roster.reviewed_at != roster.changed_at:
                    roster.review(session.clock())
                experiment.update()
                now, record = session.clock(), experiment.record
                if claim := renewed(claim, experiment.statistics, tolerance, now):
                    self._claims[roster] = claim
                    self._counted.add(roster)
                    has_held = claim.has_held(now, record.windows[0][0], record.window_at(now))
                    if has_held and not self._may_harm(experiment, claim.arm):
                        winners[experiment] = roster.arms[claim.arm]
        if winners:
            await session.catch_up()
            records = [
                record
                for experiment, arm in winners.items()
                if session.running.get(experiment.name) is experiment and _plays(experiment, arm)
                for record in stage_records(
                    experiment.name, "concluded", arm, session.clock(), "conclude_within"
                )
            ]
            await write_changes(session.control, *records)

    def _may_harm(self, experiment: ServedExperiment, row: int) -> bool:
        """A winner is past every guardrail, so one that is still suspected has to wait."""
        pauses = pauses_of(self._state, experiment.name)
        harms = harms_of(experiment.roster, experiment.settings, pauses)
        return any(harm.suspected[row] or harm.certainty[row] >= 1 for harm in harms.values())

    def _tolerance_of(self, experiment: ServedExperiment) -> float | None:
        """None once it has been concluded, even if it was reopened since, and in shadow mode."""
        has_stage = self._state.stage_of(experiment.name).time
        settings = experiment.settings
        return None if has_stage or settings.caller_chooses else settings.conclude_within

    async def _archive_those_idle(self) -> None:
        """By `closed_before`, so that a request which waits in Kafka keeps its experiment."""
        session, idle = self.session, []
        for _ in range(_AT_ONCE):
            if not self._looks or self._looks[0][0] >= session.mirror.closed_before:
                break
            time, name = heapq.heappop(self._looks)
            if self._idle_at.get(name) == time and (experiment := session.running.get(name)):
                self._look_at(name, due := await self._idle_time(experiment))
                if due < session.mirror.closed_before:
                    self._look_at(name, session.clock() + GRACE)  # in case Kafka is away
                    idle.append(experiment)
        if idle:
            await session.catch_up()
            records: list[ControlRecord] = []
            for experiment in idle:
                if session.running.get(experiment.name) is experiment:
                    now, roster = session.clock(), experiment.roster
                    winner = experiment.winner or leader(roster, experiment.settings, now, True)
                    records += stage_records(
                        experiment.name, "archived", winner, now, "archive_after"
                    )
                    await asyncio.sleep(0)  # requests go first
            await write_changes(session.control, *records)

    async def _idle_time(self, experiment: ServedExperiment) -> int:
        mirror, roster, now = self.session.mirror, experiment.roster, self.session.clock()
        read = partial(mirror.catalog.last_seen, roster, REQUESTED)
        if not (last := await mirror.store.patiently(read, "lifecycle")):
            note = partial(mirror.catalog.note_seen, roster, [REQUESTED], last := now)
            await mirror.store.patiently(note, "lifecycle")
        stage, period = self._state.stage_of(experiment.name), experiment.settings.archive_after
        last = max(last, stage.time * (stage.state == "running"))
        return last + round(1000 * (period or 0)) + noting_delay(period) + GRACE

    async def _pack_those_archived(self) -> None:
        session, state = self.session, self._state
        if not (ready := list(islice(filter(self._has_ended, self._ending), _AT_ONCE))):
            return
        # Only the ledger could publish its last outcomes, and no rebuild would make them again.
        async with asyncio.timeout(_DELIVERY_WITHIN):
            await wait_for_delivery(session.mirror.ledger)
        await session.catch_up()
        archives, packed = [], []
        for name in ready:
            if not state.is_freed(name) and self._has_ended(name):
                archives.append(self._archive_of(session.experiments[name]))
                packed += state.experiment_keys(name)
                await asyncio.sleep(0)  # requests go first
        await session.control.write(*archives, delete=packed)

        mirror, freed = session.mirror, list(filter(state.is_freed, ready))
        rosters = [mirror.rosters[name] for name in freed if name in mirror.rosters]
        await delete_counts(self._clients, rosters)
        await sync_catalog(mirror, state, freed)
        numbers = {roster.name: roster.number for roster in rosters if state.is_freed(roster.name)}
        await mirror.catalog.unname(numbers, session.clock())
        await mirror.refresh()
        self._ending.difference_update(freed)

    def _has_ended(self, name: str) -> bool:
        """Whether every decision has closed that was opened before selectors heard of it."""
        stage, experiment = self._state.stage_of(name), self.session.experiments.get(name)
        if self._state.is_freed(name):
            return True
        if stage.state != "archived" or not experiment or experiment.ends_at is None:
            return False
        has_open = experiment.roster.tally(Tally.OPEN)
        end = experiment.ends_at + experiment.longest_window_since(stage.time) + GRACE
        return self.session.mirror.closed_before > (end if has_open else stage.time + GRACE)

    def _archive_of(self, experiment: ServedExperiment) -> Archive:
        name, roster, state = experiment.name, experiment.roster, self._state
        now, pauses = self.session.clock(), pauses_of(state, name)
        figures = experiment_figures(roster, experiment.settings, None, now, pauses)
        figures |= {"open": 0, "waiting": 0, "arms": _rounded(figures["arms"])}
        counters = counters_of(roster, list(figures["arms"]))
        remains = Remains.of(experiment.record, recorded_changes(state, name), figures, counters)
        stage = state.stage_of(name)
        return Archive(name, stage.winner, stage.time, remains.pack())

    async def _free_rosters(self) -> None:
        """Feedback that came too late may still wait under an archived experiment's number."""
        mirror = self.session.mirror
        unused = [
            mirror.numbered[number]
            for number, time in mirror.archived.items()
            if time + 2 * GRACE < mirror.closed_before
            if not mirror.tallies[number, [Tally.OPEN, Tally.WAITING]].any()
        ]
        for roster in unused[:_AT_ONCE]:
            await mirror.catalog.free_experiment(roster, JournalEntry().encoded())
        if unused:
            await mirror.refresh()


def _plays(experiment: ServedExperiment, arm: str) -> bool:
    experiment.update()
    return experiment.roster.numbers.get(arm) not in experiment.unavailable


def _rounded(figures: Any, key: str = "") -> Any:
    """Estimates keep six digits, since the rest would be most of an archive. Sums keep all."""
    if isinstance(figures, dict):
        return {name: _rounded(value, name) for name, value in figures.items()}
    return float(f"{figures:.6g}") if key in _ESTIMATES else figures
