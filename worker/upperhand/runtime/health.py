"""Whether this process's loops make progress, and whether the servers that it needs answer."""

import asyncio
import contextlib
import logging
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

STALLED_AFTER = 60.0

_PACKAGE = Path(__file__).parents[1]

log = logging.getLogger(__name__)


class Health:
    """What /healthz and /readyz answer. Each cause is also logged, once."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._beats: dict[str, float] = {}
        self._tasks: dict[str, asyncio.Task[Any] | None] = {}
        self._problems: dict[tuple[str, str], str] = {}
        self._last_trouble = 0.0
        self._logged: set[str] = set()

    def beat(self, loop: str) -> None:
        """A loop that has called this must go on calling it, or it counts as stalled."""
        self._beats[loop] = self._clock()
        with contextlib.suppress(RuntimeError):  # The caller is not a task.
            self._tasks[loop] = asyncio.current_task()

    def down(self, dependency: str, cause: str, seen_by: str = "", anew: bool = False) -> None:
        """Says why once, however many parts of the process run into it, unless it is `anew`."""
        if anew or self.is_up(dependency):
            log.warning("waiting for %s: %s", dependency, cause)
        self._problems[dependency, seen_by] = cause

    def up(self, dependency: str, seen_by: str = "") -> None:
        if self._problems and (dependency, seen_by) in self._problems:
            self._last_trouble = self._clock()
            del self._problems[dependency, seen_by]
            if self.is_up(dependency):
                log.info("%s is back", dependency)

    def is_up(self, dependency: str) -> bool:
        return all(name != dependency for name, _ in self._problems)

    def stalled(self) -> list[str]:
        """A loop that waits for a dependency is not stalled: a restart would not help it."""
        return [] if self._excused() else self._silent()

    def unready(self) -> list[str]:
        """Unlike `stalled`, it does not let a dependency that comes and goes hide a silent loop."""
        problems = sorted({f"{name}: {cause}" for (name, _), cause in self._problems.items()})
        problems = problems or [f"the {loop} loop makes no progress" for loop in self._silent()]
        return problems if "consume" in self._beats else [*problems, "starting"]

    @contextlib.contextmanager
    def watching(self, every: float = 5.0) -> Iterator[None]:
        """Logs stalls. A thread does it, because the event loop itself may be what is stuck."""
        loop, thread = asyncio.get_running_loop(), threading.get_ident()
        started = last_turn = self._clock()
        done = threading.Event()

        def note_turn() -> None:
            nonlocal last_turn
            last_turn = self._clock()

        def watch() -> None:
            while not done.wait(every):
                loop.call_soon_threadsafe(note_turn)
                if last_turn < self._clock() - STALLED_AFTER:
                    frames = traceback.walk_stack(sys._current_frames()[thread])
                    place = _place([frame for frame, _ in frames][::-1])
                    self._log_changes({"the event loop": f"it is busy in {place}"})
                else:
                    self._log_changes(self._stalls(started))

        watcher = threading.Thread(target=watch, name="health", daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()

    def _excused(self) -> bool:
        return bool(self._problems) or self._last_trouble > self._clock() - STALLED_AFTER

    def _silent(self) -> list[str]:
        limit = self._clock() - STALLED_AFTER
        return [loop for loop, at in self._beats.copy().items() if at < limit]

    def _stalls(self, started: float) -> dict[str, str]:
        stalls = {f"the {loop} loop": _doing(self._tasks.get(loop)) for loop in self.stalled()}
        overdue = started < self._clock() - STALLED_AFTER and not self._excused()
        if overdue and "consume" not in self._beats:
            stalls["start-up"] = "it has not yet begun to read from Kafka"
        return stalls

    def _log_changes(self, stalls: dict[str, str]) -> None:
        for name in stalls.keys() - self._logged:
            log.error("%s has made no progress for %d s: %s", name, STALLED_AFTER, stalls[name])
        self._logged = set(stalls)


def _doing(task: asyncio.Task[Any] | None) -> str:
    frames, awaited = [], task.get_coro() if task else None
    while frame := getattr(awaited, "cr_frame", None):
        frames.append(frame)
        awaited = getattr(awaited, "cr_await", None)
    return f"it waits in {_place(frames)}" if frames else "its task has ended"


def _place(frames: list[FrameType]) -> str:
    """The innermost of our own frames, or else of all."""
    ours = [frame for frame in frames if Path(frame.f_code.co_filename).is_relative_to(_PACKAGE)]
    frame = (ours or frames)[-1]
    return f"{frame.f_code.co_qualname} ({frame.f_globals['__name__']}, line {frame.f_lineno})"


health = Health()
