"""Calls to the service over HTTP."""

import asyncio
from dataclasses import dataclass, field
from ssl import SSLContext
from typing import TypedDict
from urllib.parse import urlsplit

import aiohttp
import msgspec

from upperhand_client.errors import Refused, Unavailable, UpperhandError
from upperhand_client.messages import Message, decode

DEFAULT_URL = "http://127.0.0.1:6066"
_PASSING_STATUSES = 408, 429
_ANSWER_FIELDS = {"select": {"experiment", "id", "arm"}, "rank": {"arms"}}


class ClientOptions(TypedDict, total=False):
    """The keyword arguments of a client, which are the fields of `Settings`."""

    token: str | None
    deadline: float
    retry_for: float
    max_waiting: int
    ssl: SSLContext | None


@dataclass(frozen=True, slots=True)
class Settings:
    """Where the service is, and how long to try. Times are in seconds."""

    url: str
    token: str | None = field(default=None, repr=False)
    deadline: float = 0.5
    retry_for: float = 600
    max_waiting: int = 100_000
    ssl: SSLContext | None = None

    def __post_init__(self) -> None:
        url = urlsplit(self.url)
        if url.scheme not in ("http", "https") or not url.hostname or "@" in url.netloc:
            raise ValueError(f"the URL must look like {DEFAULT_URL}, and hold no password")
        if not (self.token or "").strip().isprintable():
            raise ValueError("the token must be one line of text")
        if not (self.deadline > 0 and self.retry_for > 0 and self.max_waiting > 0):
            raise ValueError("deadline, retry_for and max_waiting must be above 0")


class Connection:
    """A pool of connections. It belongs to the event loop that it is made on."""

    def __init__(self, settings: Settings) -> None:
        headers = {"Content-Type": "application/json"}
        if settings.token:
            headers["Authorization"] = f"Bearer {settings.token.strip()}"
        self._routes = settings.url.rstrip("/") + "/v1/"
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=settings.ssl or True),
            headers=headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
        )

    async def post(self, route: str, body: bytes, seconds: float, tries: int = 1) -> Message:
        """Raises `Refused`, or `Unavailable` after `seconds` at the latest.

        A further try is made only when a connection breaks, as one that has been idle may.
        """
        try:
            async with asyncio.timeout(seconds):
                for _ in range(tries - 1):
                    try:
                        return await self._post(route, body)
                    except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
                        continue
                return await self._post(route, body)
        except TimeoutError:
            raise Unavailable(f"the service did not answer within {seconds:g} s") from None
        except aiohttp.ClientConnectorError as error:
            raise Unavailable(str(error), may_have_arrived=False) from None
        except aiohttp.ClientError as error:
            # The repr of such an error holds the call's headers, and so the token.
            raise Unavailable(f"the connection broke: {type(error).__name__}") from None

    async def close(self) -> None:
        await self._session.close()

    async def _post(self, route: str, body: bytes) -> Message:
        url = self._routes + route
        async with self._session.post(url, data=body, allow_redirects=False) as response:
            status, content = response.status, await response.read()
        try:
            answer = decode(content)
        except (msgspec.DecodeError, ValueError):
            answer = {}
        if status >= 300:
            raise _error(status, str(answer.get("error") or f"the answer's status is {status}"))
        if not answer.keys() >= _ANSWER_FIELDS.get(route, {"accepted"}):
            raise Refused("the answer is not Upperhand's; check the URL", status)
        return answer


def _error(status: int, reason: str) -> UpperhandError:
    if status >= 500 or status in _PASSING_STATUSES:
        return Unavailable(reason, may_have_arrived=not reason.endswith("nothing was sent"))
    return Refused(reason, status)
