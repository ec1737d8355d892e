"""Whether this process's loops make progress, and whether the servers that it needs answer."""

import logging
import time

STALLED_AFTER = 60.0

log = logging.getLogger(__name__)


class Health:
    def __init__(self) -> None:
        self._beats: dict[str, float] = {}
        self._problems: dict[tuple[str, str], str] = {}
        self._last_trouble = 0.0

    def beat(self, loop: str) -> None:
        self._beats[loop] = time.monotonic()

    def down(self, dependency: str, cause: str, seen_by: str = "", anew: bool = False) -> None:
        """Says why once, however many parts of the process run into it, unless it is `anew`."""
        if anew or self.is_up(dependency):
            log.warning("waiting for %s: %s", dependency, cause)
        self._problems[dependency, seen_by] = cause

    def up(self, dependency: str, seen_by: str = "") -> None:
        if self._problems and self._problems.pop((dependency, seen_by), None) is not None:
            self._last_trouble = time.monotonic()
            if self.is_up(dependency):
                log.info("%s is back", dependency)

    def is_up(self, dependency: str) -> bool:
        return all(name != dependency for name, _ in self._problems)

    def stalled(self) -> list[str]:
        """A loop that waits for a dependency is not stalled: a restart would not help it."""
        if self._problems:
            return []
        limit = time.monotonic() - STALLED_AFTER
        return [loop for loop, at in self._beats.items() if max(at, self._last_trouble) < limit]

    def unready(self) -> list[str]:
        problems = sorted({f"{name}: {cause}" for (name, _), cause in self._problems.items()})
        return problems if "consume" in self._beats else [*problems, "starting"]


health = Health()
