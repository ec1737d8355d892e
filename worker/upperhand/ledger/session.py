"""All that a process knows of one ledger. It is thrown away whole when the ledger changes."""

import asyncio
import secrets
from typing import Any

import numpy as np
from numpy.typing import NDArray

from upperhand.control.follower import ControlFollower
from upperhand.control.records import ArmRecord
from upperhand.ledger.capacity import Capacity
from upperhand.ledger.catalog import apply_arm_changes, sync_catalog
from upperhand.ledger.events import Indices, rows_at
from upperhand.ledger.experiments import ServedExperiment
from upperhand.ledger.mirror import Mirror
from upperhand.ledger.verdicts import STRAY, Verdicts
from upperhand.runtime.clock import Clock
from upperhand.runtime.user_keys import user_keys
from upperhand.store.ledger import LANES
from upperhand.store.writer import Writer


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
        """All that have settings. None ever leaves, so a batch under way can rely on its own."""
        self.running: dict[str, ServedExperiment] = {}
        """Those that take messages."""
        self.logged_before: Indices | None = None
        """In a rebuild, for each experiment: what closed before this is counted and logged."""
        self.overloaded: dict[tuple[str, str], int] = {}
        """After a recovery: when each `overloaded` selection was made, by experiment and id."""
        self.overloaded_until = 0
        self._edition = self._experiments_taken = self._arms_taken = -1
        self._following = asyncio.Lock()

    async def follow_control(self) -> None:
        """Takes up what the follower has read. It waits while Redis is away."""
        if self._edition != self.control.state.edition:
            async with self._following:
                await self.mirror.store.patiently(self._take_up_changes, seen_by="control")

    async def catch_up(self) -> None:
        """Learns of all experiments and arms that there are by now. Raises `Unreachable`."""
        await self.control.catch_up()
        await self.follow_control()
        await self.mirror.store.patiently(self.mirror.refresh, seen_by="control")

    async def _take_up_changes(self) -> None:
        state, mirror = self.control.state, self.mirror
        taken = state.edition, state.changed_experiments.count, state.changed_arms.count
        names = state.changed_experiments.since(self._experiments_taken)
        arms = state.changed_arms.since(self._arms_taken)
        if names is None:
            names = list({**state.experiment_records, **self.experiments})
            if await mirror.catalog.count_archives() != len(state.archives):
                await mirror.catalog.set_archives(dict(state.archives))
        await sync_catalog(mirror, state, names)
        changed = [state.get(ArmRecord, *key) or ArmRecord(*key, "") for key in arms or ()]
        await apply_arm_changes(mirror, state.all_of(ArmRecord) if arms is None else changed)
        for name in names:
            self._serve(name)
        self._edition, self._experiments_taken, self._arms_taken = taken

    def _serve(self, name: str) -> None:
        state = self.control.state
        record, roster = state.experiment_records.get(name), self.mirror.rosters.get(name)
        self.running.pop(name, None)
        if record and roster and (settings := state.settings_of(name)):
            experiment = self.experiments[name] = ServedExperiment(record, settings, roster)
            experiment.winner = state.stage_of(name).winner
            # A rebuild must also make the open decisions of a retired experiment again.
            if self.logged_before is not None or not record.retired:
                self.running[name] = experiment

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
