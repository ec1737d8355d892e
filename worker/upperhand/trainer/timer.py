"""Finds the experiments that are due, trains them one at a time, and publishes what is fit."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from upperhand.config import Config
from upperhand.control.topic import write_control
from upperhand.log.omissions import Omissions
from upperhand.log.reading import expiry
from upperhand.models import blobs as archive
from upperhand.models.history import Changes, Findings, History, Retrain, Run, Version, as_value
from upperhand.models.registry import Contents, Shelf
from upperhand.runtime.clock import milliseconds
from upperhand.runtime.errors import Unreachable
from upperhand.runtime.health import health
from upperhand.streaming.table import Moved
from upperhand.trainer import gauges
from upperhand.trainer.child import Child
from upperhand.trainer.intake import Intake, Share
from upperhand.trainer.job import Job

_QUIET = 3_000
_LONGEST_WAIT = 60

T = TypeVar("T")
log = logging.getLogger(__name__)


class _Due(NamedTuple):
    since: int
    end: int
    """Of the outcomes at that time."""
    retrain: Retrain | None


class Timer:
    def __init__(self, config: Config, intake: Intake, shelf: Shelf) -> None:
        self._config, self._intake, self._shelf = config, intake, shelf
        self._child, self._refreshing = Child(), asyncio.Lock()
        self._contents = Contents(-1, defaultdict(History), {}, Omissions())
        self._found_unchanged: dict[str, int] = {}
        self._due: dict[str, _Due] = {}

    async def run(self) -> None:
        try:
            while True:
                await self._train_those_due()
                await self._child.stop()
                await asyncio.sleep(0.5)
        finally:
            await self._child.stop()

    async def follow(self) -> None:
        """Takes up what commands and other trainers did, and mends Redis if that went back."""
        while True:
            await _patiently(self._refresh)
            owned = [name for name in self._config.experiments if self._intake.home(name)]
            gauges.show(self._config, owned, self._contents.histories, self._found_unchanged)
            health.beat("timer")
            await asyncio.sleep(1)

    async def _refresh(self) -> None:
        async with self._refreshing:
            if not await self._shelf.is_settled(self._contents):
                self._contents = await self._shelf.settle()

    async def _train_those_due(self) -> None:
        for name in self._config.experiments:
            try:
                if await self._is_ready(name):
                    await _patiently(self._refresh)
                    if await self._is_ready(name):
                        await self._train(name)
            except (Moved, Unreachable):
                await self._child.stop()

    async def _is_ready(self, name: str) -> bool:
        """Due, and the table has every outcome that Kafka had by then."""
        if not (share := self._intake.home(name)) or not self._is_due(name, share):
            self._due.pop(name, None)
            return False
        history = self._contents.histories[name]
        due = self._due.get(name)
        # A request to retrain covers all that came before it, even if a run was due already.
        if not due or due.retrain != history.retrain:
            end = await self._intake.end_of(share)
            due = self._due[name] = _Due(milliseconds(), end, history.retrain)
        # A first run on half an import would stand for a whole period.
        longest = min(self._config.experiments[name].retrain_every, _LONGEST_WAIT) * 1000
        now = milliseconds()
        arriving = now - share.position.time < _QUIET and now - due.since < longest
        if arriving and not history.run and not history.retrain_is_wanted:
            return False
        return share.position.offset >= due.end

    def _is_due(self, name: str, share: Share) -> bool:
        history, now = self._contents.histories[name], milliseconds()
        if history.retrain_is_wanted:
            return True
        if not history.run:
            return bool(share.segments.get(name))
        last = max(history.run.time, self._found_unchanged.get(name, 0))
        if now < last + self._config.experiments[name].retrain_every * 1000:
            return False
        if not _is_up_to_date(history, self._mark(name, share)):
            return True
        if not self._intake.is_behind(share.number, share.position.offset):
            self._found_unchanged[name] = now
        return False

    def _mark(self, name: str, share: Share) -> str:
        """Changes when training could find something new, but not when segments are merged."""
        held, omissions = share.segments.get(name, ()), self._contents.omissions
        newest = max((segment.newest for segment in held), default=0)
        offset = max((segment.offset for segment in held), default=0)
        experiment = self._config.experiments[name]
        settings = f"{experiment.method} {experiment.holdout}"
        return f"{newest} {offset} {len(omissions.erased)} {hash(omissions.periods)} {settings}"

    async def _train(self, name: str) -> None:
        share, started = self._intake.home(name), milliseconds()
        if not share:
            raise Moved
        mark, omissions = self._mark(name, share), self._contents.omissions
        retrain = self._due[name].retrain
        settings = self._config.experiments[name].model_dump(exclude={"arms"})
        job = Job(settings, expiry(self._config), omissions.erased.tobytes(), omissions.periods)
        with self._intake.reading(name) as segments:
            await self._child.send(job, segments)
        findings, model = await self._child.answer()
        seconds = (milliseconds() - started) / 1000

        blob = await _patiently(lambda: archive.upload(self._config, model)) if model else None
        await _patiently(self._refresh)
        history = self._contents.histories[name]
        before = history.run
        if before and before.time > started:
            return  # the partition moved, and its new owner has trained on more
        chosen, changes = _kept(history, findings), Changes()
        if blob:
            chosen = await _patiently(lambda: self._shelf.next_version(name, history))
            scores = findings.rows, findings.score, findings.baseline_score
            version = Version(blob, len(omissions.erased), *scores, time=started)
            changes["model", name, str(chosen)] = as_value(version)
        failed = findings.result == "failed"
        changes["run", name] = as_value(
            Run(
                findings,
                seconds,
                retrain.request if retrain else None,
                None if failed else mark,
                (before.sound if before else None) if failed else started,
                chosen,
                max(history.last_version, chosen or 0),
                time=started,
            )
        )
        await _patiently(lambda: write_control(self._config, changes))
        await _patiently(self._refresh)
        self._due.pop(name, None)
        gauges.count(name, findings.result)
        verdict = f"version {chosen}" if blob else findings.result.replace("_", " ")
        level = logging.ERROR if failed else logging.INFO
        log.log(level, "trained %r in %.1f s, %s: %s", name, seconds, verdict, findings.reason)


def _is_up_to_date(history: History, mark: str) -> bool:
    run = history.run
    return run is not None and run.mark == mark and run.chosen in (None, *history.versions)


def _kept(history: History, findings: Findings) -> int | None:
    """A run that cannot tell leaves the model be, unless all that it learned from is gone."""
    chosen = history.run.chosen if history.run else None
    if chosen is None or chosen not in history.versions or findings.result == "not_better":
        return None
    return None if findings.result == "skipped" and not findings.rows else chosen


async def _patiently(call: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            result = await call()
        except Unreachable as error:
            server = "Redis" if str(error).startswith("cannot use Redis") else "Kafka"
            health.down(server, str(error), seen_by="timer")
            await asyncio.sleep(1)
        else:
            for server in ("Redis", "Kafka"):
                health.up(server, seen_by="timer")
            return result
