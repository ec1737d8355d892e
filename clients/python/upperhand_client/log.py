"""Warnings that an outage must not repeat for every call."""

import logging
import time

_QUIET_SECONDS = 10

_log = logging.getLogger("upperhand_client")
_quiet_until: dict[tuple[str, type], float] = {}


def warn(what: str, cause: object) -> None:
    key, now = (what, type(cause)), time.monotonic()
    if now >= _quiet_until.get(key, now):
        _quiet_until[key] = now + _QUIET_SECONDS
        _log.warning("Upperhand: %s: %s", what, cause)
