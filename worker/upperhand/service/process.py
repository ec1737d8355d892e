"""Runs one role in this process, or both: the trainer then has a process of its own."""

import asyncio
import contextlib
import logging
import signal
import sys
import time
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

import uvloop

from upperhand.config import Config
from upperhand.runtime.errors import BadInput
from upperhand.runtime.logging import start_logging
from upperhand.runtime.tasks import run_together

_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 60.0
_STOP_WITHIN = 4.0

log = logging.getLogger(__name__)


def check_runnable(config: Config) -> None:
    if not (config.experiments or config.templates or config.http.admin_token):
        # It would read every message only to reject it.
        raise BadInput(
            "the configuration has no experiment; add an [experiments.NAME] or "
            '[templates."PATTERN"] section, or http.admin_token to create them over HTTP'
        )


def run_service(
    config: Config,
    path: Path | None,
    role: str | None,
    attached: bool,
    supervised: bool = False,
    on_ready: Callable[[], object] = lambda: None,
) -> None:
    """An `attached` process stops when its standard input closes, as it does if its parent dies.

    A `supervised` trainer is the child of a selector, and changes no experiment's settings: the
    file may have been edited since that selector started.
    """
    check_runnable(config)
    start_logging(role or "selector", config.log.level, config.log.format == "json")
    if role == "trainer":
        from upperhand.service.trainer import serve as serve_trainer
        from upperhand.streaming.clients import KafkaClients

        asyncio.run(_until_told(serve_trainer(KafkaClients(config), not supervised), attached))
    else:
        uvloop.run(_until_told(_select(config, path, role is None, on_ready), attached))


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


async def _select(
    config: Config, path: Path | None, with_trainer: bool, on_ready: Callable[[], object]
) -> None:
    from upperhand.service.selector import serve

    # The trainer starts second, so that a bad setting or an absent server is reported once.
    ready = asyncio.Event()

    def announce() -> None:
        ready.set()
        on_ready()

    await run_together(
        serve(config, announce), *([_keep_trainer(path, ready)] if with_trainer else [])
    )


async def _keep_trainer(path: Path | None, ready: asyncio.Event) -> None:
    """Starts the trainer again whenever it ends, since the selector can serve without it."""
    await ready.wait()
    command = [sys.executable, "-P", "-m", "upperhand", "run", "--role", "trainer", "--attached"]
    command += ["--supervised", *(["--config", str(path)] if path else [])]
    pause = 0.0
    while True:
        started = time.monotonic()
        trainer = await asyncio.create_subprocess_exec(*command, stdin=asyncio.subprocess.PIPE)
        try:
            status = await trainer.wait()
        finally:
            if trainer.returncode is None:
                await _stop(trainer)
        has_worked = time.monotonic() - started > _LONGEST_PAUSE
        pause = _FIRST_PAUSE if has_worked or not pause else min(2 * pause, _LONGEST_PAUSE)
        log.error("the trainer ended with status %d; starting it again in %d s", status, pause)
        await asyncio.sleep(pause)


async def _stop(trainer: asyncio.subprocess.Process) -> None:
    trainer.terminate()
    try:
        await asyncio.wait_for(trainer.wait(), _STOP_WITHIN)
    except TimeoutError:
        trainer.kill()
        await trainer.wait()
