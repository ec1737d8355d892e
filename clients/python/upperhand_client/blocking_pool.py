"""Calls to the service from the caller's own thread.

A socket's timeout covers one read, and no host name's look-up. Here a deadline covers the whole.
"""

import http.client
import io
import socket
import ssl
import threading
import time
from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from upperhand_client.messages import Message
from upperhand_client.responses import answer_of, broken, not_connected, too_late
from upperhand_client.settings import Settings

_CONNECT_SECONDS = 10
_MOST_CONNECTING = 32
# A firewall may forget a connection that is idle for longer, and tell neither end.
_IDLE_SECONDS = 15


def _left(until: float) -> float:
    if (seconds := until - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds


class _TimedSocket(io.RawIOBase):
    """As much of a socket as `http.client` uses. All its waits end at one moment, `until`."""

    def __init__(self, own: socket.socket) -> None:
        self.socket = own
        self.until = self.last_used = time.monotonic()

    def sendall(self, data: bytes) -> None:
        self.socket.settimeout(_left(self.until))
        self.socket.sendall(data)

    def readinto(self, buffer: Any) -> int:
        self.socket.settimeout(_left(self.until))
        return self.socket.recv_into(buffer)

    def readable(self) -> bool:
        return True

    def makefile(self, _: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def close(self) -> None:
        """Each response closes its file, but the pool decides when the socket closes."""


class BlockingPool:
    """Connections to the service, which the threads of one process share."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._url, self._headers = (
            settings,
            urlsplit(settings.url),
            settings.headers,
        )
        self._routes = self._url.path.rstrip("/") + "/v1/"
        self._idle = deque[_TimedSocket]()
        self._connecting = threading.Semaphore(_MOST_CONNECTING)

    def post(self, route: str, body: bytes, seconds: float) -> Message:
        """Raises `Refused`, or `Unavailable` after `seconds` at the latest.

        It tries again if the connection breaks, as one that has been idle may.
        """
        until = time.monotonic() + seconds
        try:
            with suppress(ConnectionError, ssl.SSLError):
                return self._post(self._reused() or self._new(until), route, body, until)
            return self._post(self._new(until), route, body, until)
        except TimeoutError:
            raise too_late(seconds) from None
        except (OSError, http.client.HTTPException) as error:
            raise broken(error) from None

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().socket.close()

    def _post(self, timed: _TimedSocket, route: str, body: bytes, until: float) -> Message:
        connection = http.client.HTTPConnection(self._url.netloc)
        connection.sock, timed.until, is_reusable = timed, until, False
        try:
            connection.request("POST", self._routes + route, body, self._headers)
            response = connection.getresponse()
            content, is_reusable = response.read(), not response.will_close
        finally:
            if is_reusable:
                timed.last_used = time.monotonic()
                self._idle.append(timed)
            else:
                timed.socket.close()
        return answer_of(route, response.status, content)

    def _reused(self) -> _TimedSocket | None:
        """Taking them in turn leaves none to lie idle for ever."""
        with suppress(IndexError):
            while (timed := self._idle.popleft()).last_used < time.monotonic() - _IDLE_SECONDS:
                timed.socket.close()
            return timed
        return None

    def _new(self, until: float) -> _TimedSocket:
        if not self._connecting.acquire(timeout=_left(until)):
            raise TimeoutError
        made = Future[_TimedSocket]()
        threading.Thread(target=self._connect, args=[made], daemon=True).start()
        try:
            return made.result(until - time.monotonic())
        except TimeoutError:
            made.add_done_callback(self._keep)
            raise

    def _keep(self, made: Future[_TimedSocket]) -> None:
        """Otherwise a handshake that takes longer than the deadline would fail every call."""
        if not made.exception():
            self._idle.append(made.result())

    def _connect(self, made: Future[_TimedSocket]) -> None:
        try:
            connection = http.client.HTTPConnection(self._url.netloc, timeout=_CONNECT_SECONDS)
            if self._url.scheme == "https":
                connection = http.client.HTTPSConnection(
                    self._url.netloc, timeout=_CONNECT_SECONDS, context=self._tls
                )
            connection.connect()
            made.set_result(_TimedSocket(connection.sock))
        except (OSError, ValueError, http.client.HTTPException) as error:
            made.set_exception(not_connected(error))
        finally:
            self._connecting.release()

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return self._settings.ssl or ssl.create_default_context()
