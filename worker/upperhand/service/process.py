"""Runs one role in this process, or both: the trainer then has a process of its own."""

import asyncio
import contextlib
import logging
import signal
import sys
import time
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

import uvloop

from upperhand.config import Config
from upperhand.runtime.errors import BadInput, UpperhandError
from upperhand.runtime.logging import start_logging
from upperhand.runtime.tasks import run_together

# A trainer that ends sooner than this never started, and starting it again would not help.
_STARTING = 20.0
_STOP_WITHIN = 4.0

log = logging.getLogger(__name__)


def run_service(config: Config, path: Path | None, role: str | None, attached: bool) -> None:
    """An `attached` process stops when its standard input closes, as it does if its parent dies."""
    if not config.experiments:  # it would read every message only to reject it
        raise BadInput("the configuration has no experiment; add an [experiments.NAME] section")
    start_logging(role or "selector", config.log.level, config.log.format == "json")
    if role == "trainer":
        from upperhand.service.trainer import serve as serve_trainer

        asyncio.run(_until_told(serve_trainer(config), attached))
    else:
        uvloop.run(_until_told(_select(config, path, with_trainer=role is None), attached))


async def _until_told(work: Coroutine[Any, Any, None], attached: bool) -> None:
    loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)

    def stop() -> None:
        if attached:
            loop.remove_reader(sys.stdin)
        if not task.cancelling():
            task.cancel()

    for number in signal.SIGINT, signal.SIGTERM:
        loop.add_signal_handler(number, stop)
    if attached:
        loop.add_reader(sys.stdin, stop)
    with contextlib.suppress(asyncio.CancelledError):
        await task


async def _select(config: Config, path: Path | None, with_trainer: bool) -> None:
    from upperhand.service.selector import serve

    # The trainer starts second, so that a bad setting or an absent server is reported once.
    ready = asyncio.Event()
    await run_together(
        serve(config, ready.set), *([_keep_trainer(path, ready)] if with_trainer else [])
    )


async def _keep_trainer(path: Path | None, ready: asyncio.Event) -> None:
    await ready.wait()
    command = [sys.executable, "-P", "-m", "upperhand", "run", "--role", "trainer", "--attached"]
    command += ["--config", str(path)] if path else []
    first_started = time.monotonic()
    while True:
        trainer = await asyncio.create_subprocess_exec(*command, stdin=asyncio.subprocess.PIPE)
        try:
            status = await trainer.wait()
        finally:
            if trainer.returncode is None:
                await _stop(trainer)
        if status > 0 and time.monotonic() - first_started < _STARTING:
            raise UpperhandError("the trainer could not start")
        log.warning("the trainer ended with status %d; starting it again", status)
        await asyncio.sleep(2)


async def _stop(trainer: asyncio.subprocess.Process) -> None:
    trainer.terminate()
    try:
        await asyncio.wait_for(trainer.wait(), _STOP_WITHIN)
    except TimeoutError:
        trainer.kill()
        await trainer.wait()
