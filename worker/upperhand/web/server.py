"""The HTTP server of either role, with the routes that both have."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import cast

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from upperhand.config import Http, parse_address
from upperhand.runtime.errors import UpperhandError
from upperhand.runtime.health import health
from upperhand.web.access import ADMIN_PATHS, TRACK_PATH, check_local, is_loopback
from upperhand.web.calls import Refused
from upperhand.web.connections import Connection, Connections


@asynccontextmanager
async def serving(
    http: Http,
    bind: str,
    registry: CollectorRegistry,
    routes: Iterable[web.RouteDef] = (),
    before_scrape: Callable[[], Awaitable[None]] | None = None,
) -> AsyncIterator[None]:
    """While it serves, the stalls that /healthz reports are logged too."""

    async def metrics(_: web.Request) -> web.Response:
        if before_scrape:
            await before_scrape()
        body = await asyncio.to_thread(generate_latest, registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application(middlewares=[_every_call(is_loopback(bind) and not http.token)])
    app.add_routes(
        [
            *routes,
            web.get("/metrics", metrics),
            web.get("/healthz", _healthz),
            web.get("/readyz", _readyz),
        ]
    )
    runner = web.AppRunner(app, shutdown_timeout=1)
    await runner.setup()
    async with AsyncExitStack() as stack:
        stack.push_async_callback(runner.cleanup)
        connections = Connections(cast(web.Server, runner.server))
        stack.callback((await _listen(connections, bind)).close)
        stack.callback(asyncio.create_task(connections.expire_forever()).cancel)
        stack.enter_context(health.watching())
        yield


async def _listen(connections: Connections, bind: str) -> asyncio.Server:
    host, port = parse_address(bind)
    try:
        return await asyncio.get_running_loop().create_server(connections, host, port, backlog=1024)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UpperhandError(f"cannot listen on {bind}: {cause}") from None


def _every_call(local_only: bool) -> Middleware:
    @web.middleware
    async def answer(request: web.Request, handler: Handler) -> web.StreamResponse:
        connection = cast(Connection, request.protocol)
        if request.content.is_eof():
            connection.connections.received(connection)
        try:
            if local_only and not request.path.startswith((TRACK_PATH, *ADMIN_PATHS)):
                check_local(request)
            response = await handler(request)
        except Refused as refusal:
            response = refusal.response()
        finally:
            connection.connections.answered(connection)
        if request.content.exception() or not request.content.is_eof():
            response.force_close()  # The rest of this body would be taken for the next call.
        return response

    return answer


def _verdict(problems: list[str]) -> web.Response:
    return web.Response(text="\n".join(problems or ["ok"]) + "\n", status=503 if problems else 200)


async def _healthz(_: web.Request) -> web.Response:
    return _verdict([f"the {loop} loop has stalled" for loop in health.stalled()])


async def _readyz(_: web.Request) -> web.Response:
    return _verdict(health.unready())
