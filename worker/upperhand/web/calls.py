"""Reads a call's body, and words an answer."""

from typing import Any, cast

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from upperhand.runtime import limits
from upperhand.web.connections import Connection

encode = msgspec.json.Encoder().encode


class Refused(Exception):
    """The call gets this status, and `{"error": reason}`."""

    def __init__(self, status: int, reason: str) -> None:
        self.status, self.reason = status, reason

    def response(self) -> web.Response:
        response = json_response(self.status, {"error": self.reason})
        if self.status == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
        return response


def json_response(status: int, answer: Any) -> web.Response:
    return web.Response(body=encode(answer), status=status, content_type="application/json")


async def read_body(call: web.Request, most_bytes: int = limits.HTTP_BODY_BYTES) -> bytes:
    """The whole body, decompressed. Raises `Refused`."""
    connection, content = cast(Connection, call.protocol), call.content
    inflates, chunks, size = "Content-Encoding" in call.headers, [], 0
    try:
        while not content.at_eof():
            if not content.is_eof():  # A pipelined call's clock has not been started.
                connection.connections.receiving(connection, 0)
            chunks.append(await content.readany())
            size += len(chunks[-1])
            if size > most_bytes:
                raise Refused(413, f"the body exceeds {most_bytes} bytes")
            if inflates:
                connection.connections.receiving(connection, len(chunks[-1]))
        if error := content.exception():
            raise error
        connection.connections.received(connection)
        return b"".join(chunks)
    except (web.RequestPayloadError, HttpProcessingError):
        raise Refused(400, "the body does not match its Content-Encoding or its length") from None
    except (OSError, RuntimeError):  # aiohttp raises the second if the loss came before the read.
        raise Refused(400, "the connection closed before the body was whole") from None
    finally:
        chunks.clear()  # A traceback would keep them until the next garbage collection.
