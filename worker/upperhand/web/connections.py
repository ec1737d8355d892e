"""Bounds what callers can make the server hold: connections, bytes and time.

To make room the server drops the caller that has kept it waiting longest, never the newest.
So a probe gets through however many connections are stuck.
"""

import asyncio
import logging
import resource
import time
from collections import Counter, OrderedDict
from http import HTTPStatus
from typing import Any

import msgspec
from aiohttp import web

from upperhand.runtime import limits
from upperhand.runtime.throttle import Throttle

# A call this small is never dropped for its bytes. The cap on connections bounds their sum.
_SMALL_CALL = 16 * 1024

log = logging.getLogger(__name__)


class Connections:
    """The open connections of one server. Calling it makes the protocol for a new one."""

    def __init__(self, server: web.Server) -> None:
        self._server = server
        self._most = min(limits.HTTP_CONNECTIONS, _allow_files(4 * limits.HTTP_CONNECTIONS) // 2)
        # Those on which the next move is the caller's, longest wait first.
        self._waiting = OrderedDict["Connection", None]()
        # When each call that is not yet whole began to arrive, earliest first.
        self._arriving: dict[Connection, float] = {}
        self._held: dict[Connection, int] = {}
        self._all_held = 0
        self._dropped = Throttle(_log_dropped)

    def __call__(self) -> "Connection":
        return Connection(self, self._server)

    def opened(self, connection: "Connection") -> None:
        if len(self._held) >= self._most and self._waiting:
            self._drop(next(iter(self._waiting)), 503, f"over {self._most} connections are open")
        self._held[connection] = 0
        self._waiting[connection] = None

    def receiving(self, connection: "Connection", size: int) -> None:
        """Counts bytes of a call, until that call is answered."""
        if connection not in self._held:
            return
        if connection in self._waiting and connection not in self._arriving:
            self._arriving[connection] = time.monotonic()
            self._waiting.move_to_end(connection)
        self._held[connection] += size
        self._all_held += size
        if self._all_held > limits.HTTP_HELD_BYTES and self._held[connection] > _SMALL_CALL:
            for other in [other for other in self._arriving if self._held[other] > _SMALL_CALL]:
                if self._all_held > limits.HTTP_HELD_BYTES:
                    self._drop(other, 503, "too many large calls are under way")

    def received(self, connection: "Connection") -> None:
        """The call is whole, so its connection is not dropped before it is answered."""
        self._waiting.pop(connection, None)
        self._arriving.pop(connection, None)

    def answered(self, connection: "Connection") -> None:
        if connection in self._held:
            self.closed(connection)
            self._held[connection] = 0
            self._waiting[connection] = None

    def closed(self, connection: "Connection") -> None:
        self.received(connection)
        self._all_held -= self._held.pop(connection, 0)

    async def expire_forever(self) -> None:
        while True:
            await asyncio.sleep(limits.HTTP_ARRIVAL_SECONDS / 10)
            limit = time.monotonic() - limits.HTTP_ARRIVAL_SECONDS
            for late in [each for each, began in self._arriving.items() if began < limit]:
                self._drop(late, 408, f"the call took over {limits.HTTP_ARRIVAL_SECONDS} s to send")

    def _drop(self, connection: "Connection", status: int, reason: str) -> None:
        if transport := connection.transport:
            if connection in self._arriving:
                transport.write(_last_answer(status, reason))
            transport.abort()
        self.closed(connection)
        self._dropped.add([reason])


class Connection(web.RequestHandler):
    """aiohttp's protocol for one connection, which reports to `Connections` as bytes arrive."""

    def __init__(self, connections: Connections, server: web.Server) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(server, loop=loop, access_log=None, read_bufsize=_SMALL_CALL)  # type: ignore[arg-type]
        self.connections = connections

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.connections.opened(self)

    def data_received(self, data: bytes) -> None:
        if data:
            self.connections.receiving(self, len(data))
        super().data_received(data)

    def connection_lost(self, exc: BaseException | None) -> None:
        self.connections.closed(self)
        super().connection_lost(exc)


def _allow_files(wanted: int) -> int:
    """Raises the limit on open files, which is often 1,024, and returns it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft = max(soft, min(wanted, hard))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return soft


def _last_answer(status: int, reason: str) -> bytes:
    """Written by hand, since aiohttp has no call to answer until the headers are whole."""
    body = msgspec.json.encode({"error": reason})
    head = (
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nConnection: close\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


def _log_dropped(reasons: Counter[str]) -> None:
    [(reason, _)] = reasons.most_common(1)
    log.warning("HTTP connections dropped: %d, most often because %s", reasons.total(), reason)
