"""Quiet logs on standard error, as text or JSON."""

import json
import logging
from datetime import UTC, datetime

from upperhand.runtime.errors import Unreachable


class _LineFormatter(logging.Formatter):
    """Formats a record as its time, level, role and message."""

    def __init__(self, role: str, as_json: bool) -> None:
        super().__init__()
        self._role, self._as_json = role, as_json

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "role": self._role,
            "message": super().format(record),
        }
        return json.dumps(line) if self._as_json else " ".join(line.values())


def start_logging(role: str, level: str, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_LineFormatter(role, as_json))
    logging.basicConfig(handlers=[handler], level=logging.ERROR, force=True)
    logging.captureWarnings(True)
    logging.getLogger("upperhand").setLevel(level.upper())
    # These repeat every failed attempt, or a caller's malformed request with its token in it.
    # Their debug level is never on: it prints credentials.
    logging.getLogger("aiokafka").setLevel("WARNING" if level == "debug" else "CRITICAL")
    logging.getLogger("aiohttp.server").addFilter(is_our_fault)
    # aiokafka abandons a commit that we stopped waiting for, and asyncio then reports its failure.
    logging.getLogger("asyncio").addFilter(lambda line: "_do_commit_offsets" not in str(line.msg))
    # Faust calls an outage during a table's recovery a crash. The trainer reports it, and goes on.
    for name in "faust", "faust.tables.recovery":
        logging.getLogger(name).addFilter(is_our_fault)


def is_our_fault(record: logging.LogRecord) -> bool:
    error = record.exc_info and record.exc_info[0]
    theirs = error and error.__module__.startswith(("aiohttp.", "aiokafka."))
    return not (theirs or error is Unreachable)
