"""Has logs read by a process of low priority, so that no page holds up a selection."""

import asyncio
import logging
import pickle
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NoReturn

from markupsafe import Markup

from upperhand.reports.pages import render
from upperhand.web.console import log_job
from upperhand.web.console.log_job import LENGTH, Job

_FRESH_FOR = 5.0
# An open page keeps the process busy for at most this share of the time.
_BUSY_SHARE = 0.1
_LONGEST_READ = 600.0
_IDLE_FOR = 120.0
_KEPT = 16

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reading:
    """The sections that came from one reading of a log."""

    html: Markup
    time: datetime
    fresh_until: float


class LogReader:
    """Reads one log at a time. The process starts on first use, and ends when nobody looks."""

    def __init__(self) -> None:
        self._readings: dict[str, Reading] = {}
        self._jobs: dict[str, Job] = {}
        self._changed = asyncio.Condition()
        self._process: asyncio.subprocess.Process | None = None
        self._asked_at = 0.0

    async def latest(self, job: Job, patience: float) -> Reading | None:
        """Asks for a new reading if one is due. It waits only when there is none at all."""
        name, self._asked_at = job.overview.name, time.monotonic()
        known = self._readings.get(name)
        async with self._changed:
            if (not known or known.fresh_until < self._asked_at) and len(self._jobs) < _KEPT:
                self._jobs[name] = job
                self._changed.notify_all()
            await self._wait(lambda: name in self._readings, patience)
        return self._readings.get(name)

    async def read_forever(self) -> NoReturn:
        try:
            while True:
                async with self._changed:
                    await self._wait(lambda: bool(self._jobs), _IDLE_FOR)
                if self._jobs:
                    await self._read(next(iter(self._jobs)))
                elif time.monotonic() - self._asked_at > _IDLE_FOR:
                    self._readings.clear()
                    await self._stop()
        finally:
            await self._stop()

    async def _wait(self, until: Callable[[], bool], seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait_for(until)

    async def _read(self, name: str) -> None:
        started = datetime.now(UTC)
        try:
            async with asyncio.timeout(_LONGEST_READ):
                html, seconds = await self._ask(self._jobs[name])
        except Exception as error:  # No page is worth ending the selector for.
            log.error("the console's log reader did not answer: %r", error)
            await self._stop()
            cause = "its reader ended or took too long; the selector's log may say why"
            html, seconds = render("console/unread.html", cause=cause), 3.0
        fresh_until = time.monotonic() + max(_FRESH_FOR, seconds / _BUSY_SHARE)
        async with self._changed:
            del self._jobs[name]
            self._readings.pop(name, None)
            self._readings[name] = Reading(Markup(html), started, fresh_until)
            if len(self._readings) > _KEPT:
                del self._readings[next(iter(self._readings))]
            self._changed.notify_all()

    async def _ask(self, job: Job) -> tuple[str, float]:
        if self._process is None or self._process.returncode is not None:
            pipe = asyncio.subprocess.PIPE
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", log_job.__name__),
                stdin=pipe,
                stdout=pipe,
                start_new_session=True,  # Ctrl-C is for the selector, which then ends it.
            )
        assert self._process.stdin and self._process.stdout
        question = pickle.dumps(job)
        self._process.stdin.write(LENGTH.pack(len(question)) + question)
        await self._process.stdin.drain()
        [length] = LENGTH.unpack(await self._process.stdout.readexactly(LENGTH.size))
        html, seconds = pickle.loads(await self._process.stdout.readexactly(length))
        return html, seconds

    async def _stop(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()
