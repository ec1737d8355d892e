"""Calls the HTTP services that stand beside a cluster: its schema registry, its token endpoint."""

import ssl
from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import aiohttp
import msgspec

from upperhand.runtime.errors import BadInput

TIMEOUT = 10.0
_MOST_BYTES = 16 * 1024 * 1024


class Endpoint:
    """A URL and the account for it. `address` has no credentials, so it may be shown."""

    def __init__(self, url: str, account: tuple[str, str] | None, authority: Path | None) -> None:
        parts = urlsplit(url)
        self.address = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        if parts.username:
            account = unquote(parts.username), unquote(parts.password or "")
        self._headers = {}
        if account:
            login = b64encode(":".join(account).encode()).decode()
            self._headers["Authorization"] = f"Basic {login}"
        try:
            self._tls = ssl.create_default_context(cafile=authority)
        except OSError as error:
            raise BadInput(f"kafka.https_ca_location: cannot load it: {error}") from None
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT

    async def call(self, path: str = "", form: Mapping[str, str] | None = None) -> tuple[int, Any]:
        """The status, and the answer's JSON or else None. Raises `ConnectionError`."""
        url = self.address.rstrip("/") + path if path else self.address
        method, body = "POST" if form else "GET", bytearray()
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT)) as session,
                session.request(
                    method, url, data=form, headers=self._headers, ssl=self._tls
                ) as response,
            ):
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > _MOST_BYTES:
                        raise ConnectionError(f"its answer is larger than {_MOST_BYTES} bytes")
        except aiohttp.ClientConnectorCertificateError:
            cause = "its certificate is not trusted; check kafka.https_ca_location and its name"
            raise ConnectionError(cause) from None
        except aiohttp.ClientResponseError:  # Its text would quote the request's headers.
            raise ConnectionError("its answer is not HTTP that can be followed") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ConnectionError(str(error) or "no answer") from None
        try:
            return response.status, msgspec.json.decode(body)
        except (ValueError, RecursionError):
            return response.status, None
