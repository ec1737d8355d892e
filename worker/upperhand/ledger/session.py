"""All that a process knows of one ledger. It is thrown away whole when the ledger changes."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from upperhand.control.follower import ControlFollower
from upperhand.control.records import ArmRecord
from upperhand.ledger.capacity import Capacity
from upperhand.ledger.counters.mirror import Mirror
from upperhand.ledger.experiments.activity import Activity
from upperhand.ledger.experiments.catalog import apply_arm_changes, copy_listings, sync_catalog
from upperhand.ledger.experiments.served import GRACE, ServedExperiment
from upperhand.ledger.experiments.templates import Creator
from upperhand.ledger.rules.events import Indices, rows_at
from upperhand.ledger.rules.verdicts import STRAY, Verdicts
from upperhand.runtime.clock import Clock
from upperhand.runtime.user_keys import user_keys
from upperhand.store.ledger import LANES
from upperhand.store.writer import Writer

_SERVED_AT_ONCE = 200


class _Taken(NamedTuple):
    """How many changes of each kind a session has taken up."""

    edition: int = -1
    experiments: int = -1
    arms: int = -1
    departures: int = -1


class Session:
    """A mirror, the writers that share it, and the experiments that the control topic names."""

    def __init__(
        self, mirror: Mirror, control: ControlFollower, clock: Clock, capacity: Capacity
    ) -> None:
        self.name = secrets.token_hex(5)
        self.mirror, self.control, self.clock, self.capacity = mirror, control, clock, capacity
        self.from_kafka, self.from_http, self.closing = (
            Writer(mirror.ledger, self.name + lane) for lane in LANES
        )
        self.experiments: dict[str, ServedExperiment] = {}
        """All that have settings. None leaves while a batch under way could rely on it."""
        self.running: dict[str, ServedExperiment] = {}
        """Those that take messages."""
        self.windows = Counter[int]()
        """How many of those have each window."""
        self.policies: set[str] = set()
        """Every one that an experiment has had."""
        self.creator, self.activity = Creator(control), Activity()
        self.logged_before: Indices | None = None
        """In a rebuild, for each experiment: what closed before this is counted and logged."""
        self.overloaded: dict[tuple[str, str], int] = {}
        """After a recovery: when each `overloaded` selection was made, by experiment and id."""
        self.overloaded_until = 0
        self._taken = _Taken()
        self._unregistered: set[str] = set()
        self._following = asyncio.Lock()

    async def follow_control(self) -> None:
        """Takes up what the follower has read. It waits while Redis is away."""
        editions = self.control.state.edition, self.mirror.departures.count
        if editions != (self._taken.edition, self._taken.departures) or self._unregistered:
            async with self._following:
                await self.mirror.store.patiently(self._take_up_changes, seen_by="control")

    async def catch_up(self, names: Collection[str] = ()) -> None:
        """Learns of all experiments and arms that there are by now. Raises `Unreachable`.

        Those of `names` that are new are created, if templates match them.
        """
        await self.control.catch_up()
        await self.creator.create(names, self.clock())
        await self.mirror.store.patiently(self.mirror.refresh, seen_by="control")
        # One that was reopened just as it was being freed has lost its roster.
        known, rosters = self.control.state.experiments, self.mirror.rosters
        self._unregistered.update(name for name in names if name in known and name not in rosters)
        await self.follow_control()

    def is_archived(self, name: str) -> bool:
        """Whether its requests are answered without the ledger, and its feedback dropped."""
        return name not in self.running and self.control.state.stage_of(name).state == "archived"

    async def _take_up_changes(self) -> None:
        state, mirror, was = self.control.state, self.mirror, self._taken
        counts = (
            c.count for c in (state.changed_experiments, state.changed_arms, mirror.departures)
        )
        taken, unregistered = _Taken(state.edition, *counts), set(self._unregistered)
        names = state.changed_experiments.since(was.experiments)
        arms = state.changed_arms.since(was.arms)
        departed = mirror.departures.since(was.departures)
        if names is None:
            names = list({**state.experiment_records, **self.experiments})
            if await mirror.catalog.count_archives() != len(state.archives):
                await mirror.catalog.set_archives(dict(state.archives))
        names += unregistered
        await sync_catalog(mirror, state, names, is_spare=self.logged_before is not None)
        changed = [state.get(ArmRecord, *key) or ArmRecord(*key, "") for key in arms or ()]
        changed += (record for name in unregistered for record in state.records_of(name, ArmRecord))
        await apply_arm_changes(mirror, state.all_of(ArmRecord) if arms is None else changed)
        await copy_listings(mirror, state, {record.experiment for record in changed})
        for count, name in enumerate(names, 1):
            self._serve(name)
            if not count % _SERVED_AT_ONCE:
                await asyncio.sleep(0)  # requests go first
        for name in list(self.experiments) if departed is None else departed:
            if (own := self.experiments.get(name)) and own.roster is not mirror.rosters.get(name):
                self._serve(name)
        self._taken = taken
        self._unregistered -= unregistered

    def _serve(self, name: str) -> None:
        state, old = self.control.state, self.experiments.get(name)
        record, roster = state.experiment_records.get(name), self.mirror.rosters.get(name)
        if running := self.running.pop(name, None):
            self.windows -= Counter([running.record.windows[-1][1]])
        if not (record and roster and (settings := state.settings_of(name))):
            if old and self.mirror.numbered.get(old.number) is not old.roster:
                del self.experiments[name]
            return
        experiment = self.experiments[name] = ServedExperiment(record, settings, roster)
        self.mirror.touch(roster.number)
        self.policies.add(settings.policy)
        stage = state.stage_of(name)
        if stage.state != "running":
            experiment.winner = stage.winner
            experiment.ends_at = stage.time + GRACE + experiment.longest_window_since(stage.time)
        # A rebuild must also make the open decisions of a retired experiment again.
        is_served = self.logged_before is not None or not record.retired
        if is_served and (stage.state == "running" or stage.winner):
            self.running[name] = experiment
            self.windows[record.windows[-1][1]] += 1

    def without_erased(self, users: list[str | None]) -> list[str | None]:
        """The same list, if none of them was erased."""
        if not len(erased := self.control.state.erased):
            return users
        keys = user_keys(users)
        is_erased = erased.take(erased.searchsorted(keys), mode="clip") == keys
        if not is_erased.any():
            return users
        return [None if gone else user for user, gone in zip(users, is_erased, strict=True)]

    def is_unlogged(self, verdicts: Verdicts) -> NDArray[np.bool_] | bool:
        if self.logged_before is None:
            return True
        experiments = verdicts["experiment"]
        unlogged: Any = verdicts["closes_at"] >= self.logged_before.take(experiments, mode="clip")
        return unlogged  # type: ignore[no-any-return]

    def counted(self, verdicts: Verdicts) -> Verdicts:
        """Leaves out the decisions of excluded periods, and what a checkpoint has counted."""
        counts, opened = self.is_unlogged(verdicts), verdicts["time"]
        for start, end in self.mirror.excluded:
            counts = counts & ((opened < start) | (opened >= end) | (verdicts["type"] == STRAY))
        return verdicts if isinstance(counts, bool) else rows_at(verdicts, counts)
