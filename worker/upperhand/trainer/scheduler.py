"""Finds the experiments that are due, trains them one at a time, and publishes what is fit."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

import msgspec
from xxhash import xxh3_64_hexdigest

from upperhand.config import Experiment
from upperhand.context import has_outgrown
from upperhand.control.arm_features import arm_features, arm_worth
from upperhand.control.follower import ControlFollower
from upperhand.control.model_history import ModelHistory
from upperhand.control.records import (
    ControlRecord,
    Findings,
    ModelVersion,
    TrainingAttempt,
    TrainingRun,
)
from upperhand.control.writer import write_control
from upperhand.log.reading import expiry
from upperhand.models.registry import ModelRegistry
from upperhand.runtime.clock import Clock
from upperhand.runtime.errors import Unreachable
from upperhand.runtime.health import health
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.table import Moved
from upperhand.trainer import gauges
from upperhand.trainer.intake import Intake
from upperhand.trainer.job import Job
from upperhand.trainer.partition import LogPartition
from upperhand.trainer.process import TrainingProcess

MOST_ATTEMPTS = 2
_LOOKS_A_ROUND = 500
_QUIET, _LONGEST_WAIT = 3_000, 60_000

T = TypeVar("T")
log = logging.getLogger(__name__)


class _Due(NamedTuple):
    """When an experiment was found due, and what its run must therefore cover."""

    since: int
    end: int
    """The end offset of the outcomes at that time."""
    request: str | None
    """The latest request to retrain."""


class Scheduler:
    """Trains the experiments whose log this trainer holds. The schedule is kept in Kafka."""

    def __init__(
        self,
        clients: KafkaClients,
        follower: ControlFollower,
        registry: ModelRegistry,
        intake: Intake,
        process: TrainingProcess,
        clock: Clock,
    ) -> None:
        self._clients, self._follower, self._control = clients, follower, follower.state
        self._registry, self._intake, self._process, self._clock = registry, intake, process, clock
        self._refreshing = asyncio.Lock()
        self._found_unchanged: dict[str, int] = {}
        self._changes_taken, self._turns = -1, list[str]()
        self._due: dict[str, _Due] = {}
        self._own_attempts: dict[str, TrainingAttempt] = {}

    async def run(self) -> None:
        try:
            while True:
                await self.train_those_due()
                await self._process.stop()
                await asyncio.sleep(0.5)
        finally:
            await self._process.stop()

    async def watch(self) -> None:
        while True:
            await self.refresh()
            health.beat("timer")
            await asyncio.sleep(1)

    async def refresh(self) -> None:
        """Takes up what commands and other trainers did, and mends Redis if that went back."""
        async with self._refreshing:
            if not await patiently(self._registry.is_reconciled):
                await patiently(self._registry.reconcile)
        gauges.start(self._control, self._clients.config.http.metric_experiments)
        owned = list(filter(self._intake.home, gauges.watched.names))
        gauges.show(self._control, owned, self._found_unchanged)

    async def train_those_due(self) -> None:
        """The longest wait goes first, so a run that took the trainer down is repeated last."""
        experiments, others_wait = self._control.experiments, False
        for name in sorted(self._to_look_at(), key=lambda n: self._control.history(n).last_start):
            if others_wait and self._control.history(name).unfinished_attempts:
                continue
            try:
                if await self._is_ready(name):
                    await self._follower.catch_up()
                    if await self._is_ready(name):
                        await self._train(name, experiments[name])
            except (Moved, Unreachable):
                await self._process.stop()
            others_wait |= name in self._due

    def _to_look_at(self) -> list[str]:
        """Those that are due or have changed, and the next few in turn of the rest."""
        control = self._control
        changed = control.changed_models.since(self._changes_taken)
        self._changes_taken = control.changed_models.count
        if not self._turns:
            self._turns = list(control.experiments)
            self._found_unchanged = {
                n: t for n, t in self._found_unchanged.items() if n in control.experiments
            }
            self._own_attempts = {
                n: a for n, a in self._own_attempts.items() if n in control.experiments
            }
        turn, self._turns = self._turns[:_LOOKS_A_ROUND], self._turns[_LOOKS_A_ROUND:]
        return list(dict.fromkeys([*turn, *self._due, *(changed or ())]))

    async def _is_ready(self, name: str) -> bool:
        """Due, and the table has every outcome that Kafka had by then."""
        experiment, partition = self._control.experiments.get(name), self._intake.home(name)
        if not (experiment and partition and self._is_due(name, experiment, partition)):
            self._due.pop(name, None)
            return False
        history, due, now = self._control.history(name), self._due.get(name), self._clock()
        # A request to retrain covers all that came before it, even if a run was due already.
        if not due or due.request != history.request:
            due = self._due[name] = _Due(now, await self._intake.end_of(partition), history.request)
        # A first run on half an import would stand for a whole period.
        longest = min(experiment.retrain_every * 1000, _LONGEST_WAIT)
        arriving = now - partition.position.time < _QUIET and now - due.since < longest
        if arriving and not (history.run or history.retrain_is_wanted or experiment.context):
            return False
        return partition.position.offset >= due.end

    def _is_due(self, name: str, experiment: Experiment, partition: LogPartition) -> bool:
        history, now = self._control.history(name), self._clock()
        if history.retrain_is_wanted:
            return True
        if not history.run:
            return bool(partition.segments.get(name))
        if experiment.context and has_outgrown(partition.count_rows(name), history.run.logged):
            return True
        last = max(history.run.time, self._found_unchanged.get(name, 0))
        if now < last + experiment.retrain_every * 1000:
            return False
        if not _is_up_to_date(history, self._fingerprint(name, experiment, partition)):
            return True
        if not self._intake.is_behind(partition.number, partition.position.offset):
            self._found_unchanged[name] = now
        return False

    def _fingerprint(self, name: str, experiment: Experiment, partition: LogPartition) -> str:
        """Changes when training could find something new, but not when segments are merged."""
        held, control = partition.segments.get(name, ()), self._control
        newest = max((segment.newest for segment in held), default=0)
        offset = max((segment.offset for segment in held), default=0)
        omissions = f"{len(control.erased)} {hash(control.excluded_periods)}"
        found = f"{newest} {offset} {omissions} {experiment.method} {experiment.holdout}"
        if (features := arm_features(control, name)) or experiment.context:
            inputs = msgspec.json.encode([experiment.context, features], order="sorted")
            found += f" {xxh3_64_hexdigest(inputs)}"
        return found

    async def _train(self, name: str, experiment: Experiment) -> None:
        history, started = self._control.history(name), self._clock()
        # An attempt of our own that was cut short, as by a rebalance, did not end a trainer.
        is_own = history.attempt == self._own_attempts.get(name)
        fatal = max(history.unfinished_attempts - is_own, 0)
        if fatal >= MOST_ATTEMPTS:
            reason = f"the trainer stopped during {fatal} runs in a row; it may need more memory"
            logged = partition.count_rows(name) if (partition := self._intake.home(name)) else 0
            await self._record(name, started, Findings("failed", reason), logged=logged)
            return
        # This is written first, since a trainer that is killed for memory gets no later chance.
        attempt = TrainingAttempt(name, started, fatal + 1, self._due[name].request)
        self._own_attempts[name] = attempt
        await write_control(self._clients, attempt)

        if not (partition := self._intake.home(name)):
            raise Moved
        logged = partition.count_rows(name)
        fingerprint = self._fingerprint(name, experiment, partition)
        job = Job(
            experiment.model_dump(exclude={"arms"}),
            expiry(self._clients.config, self._clock),
            self._control.erased.tobytes(),
            self._control.excluded_periods,
            arm_features(self._control, name),
            partition.sample(name) if experiment.context else [],
            arm_worth(self._control, name),
        )
        with self._intake.reading(name) as segments:
            await self._process.send(job, segments)
        await self._record(name, started, *await self._process.answer(), fingerprint, logged)

    async def _record(
        self,
        name: str,
        started: int,
        findings: Findings,
        model: bytes = b"",
        fingerprint: str = "",
        logged: int = 0,
    ) -> None:
        seconds = (self._clock() - started) / 1000
        version = await patiently(lambda: self._store(name, started, findings, model))
        await patiently(self._follower.catch_up)
        if self._control.is_freed(name):
            return  # its records would never be deleted
        history = self._control.history(name)
        before, failed = history.run, findings.result == "failed"
        if before and before.time > started and self._own_attempts.get(name) != history.attempt:
            return  # the partition moved, and its new owner has trained on more
        chosen = version.number if version else _kept(history, findings)
        run = TrainingRun(
            experiment=name,
            time=started,
            findings=findings,
            seconds=seconds,
            request=self._due[name].request,
            fingerprint=None if failed else fingerprint,
            last_success=(before.last_success if before else None) if failed else started,
            chosen=chosen,
            last_version=max(history.last_version, chosen or 0),
            logged=logged,
        )
        records: list[ControlRecord] = [version, run] if version else [run]
        finished = [history.attempt] if history.attempt and history.attempt.time <= started else []
        await patiently(lambda: write_control(self._clients, *records, delete=finished))
        await patiently(self._follower.catch_up)
        await self.refresh()
        del self._due[name]
        gauges.count(name, findings.result)
        verdict = f"version {chosen}" if version else findings.result.replace("_", " ")
        level = logging.ERROR if failed else logging.INFO
        log.log(level, "trained %r in %.1f s, %s: %s", name, seconds, verdict, findings.reason)

    async def _store(
        self, name: str, started: int, findings: Findings, model: bytes
    ) -> ModelVersion | None:
        if not model:
            return None
        # The number comes first: a blob that waited long for Redis would be taken for abandoned.
        number = await self._registry.next_version(name)
        blob, erasures = await self._registry.upload(model)
        scores = findings.rows, findings.score, findings.baseline_score
        return ModelVersion(name, number, started, blob, erasures, *scores)


def _is_up_to_date(history: ModelHistory, fingerprint: str) -> bool:
    run = history.run
    return bool(run and run.fingerprint == fingerprint and run.chosen in (None, *history.versions))


def _kept(history: ModelHistory, findings: Findings) -> int | None:
    """A run that cannot tell leaves the model alone, unless all that it learned from is gone."""
    chosen = history.run.chosen if history.run else None
    if chosen is None or chosen not in history.versions or findings.result == "not_better":
        return None
    return None if findings.result == "skipped" and not findings.rows else chosen


async def patiently(call: Callable[[], Awaitable[T]]) -> T:
    """Repeats the call for as long as Kafka or Redis is away."""
    waiter = f"scheduler {id(call)}"
    try:
        while True:
            try:
                return await call()
            except Unreachable as error:
                server = "Redis" if str(error).startswith("cannot use Redis") else "Kafka"
                health.down(server, str(error), waiter)
                await asyncio.sleep(1)
    finally:
        for server in "Redis", "Kafka":
            health.up(server, waiter)
