"""Calls to the service from an event loop."""

import asyncio
from contextlib import suppress

import aiohttp

from upperhand_client.messages import Message
from upperhand_client.responses import answer_of, broken, not_connected, too_late
from upperhand_client.settings import Settings


class AsyncPool:
    """Connections to the service. They belong to the event loop that the pool is made on."""

    def __init__(self, settings: Settings) -> None:
        self._routes = settings.url.rstrip("/") + "/v1/"
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=settings.ssl or True),
            headers=settings.headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
        )

    async def post(self, route: str, body: bytes, seconds: float, twice: bool = False) -> Message:
        """Raises `Refused`, or `Unavailable` after `seconds` at the latest.

        With `twice` it tries again if the connection breaks, as one that has been idle may.
        """
        try:
            async with asyncio.timeout(seconds):
                if twice:
                    with suppress(aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
                        return await self._post(route, body)
                return await self._post(route, body)
        except TimeoutError:
            raise too_late(seconds) from None
        except aiohttp.ClientConnectorError as error:
            raise not_connected(error) from None
        except (aiohttp.ClientError, OSError) as error:
            raise broken(error) from None

    async def close(self) -> None:
        await self._session.close()

    async def _post(self, route: str, body: bytes) -> Message:
        url = self._routes + route
        async with self._session.post(url, data=body, allow_redirects=False) as response:
            return answer_of(route, response.status, await response.read())
