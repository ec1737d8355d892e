"""The HTTP server of either role, with the routes that both have."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from upperhand.config import parse_address
from upperhand.runtime import limits
from upperhand.runtime.errors import UpperhandError
from upperhand.runtime.health import health


def _verdict(problems: list[str]) -> web.Response:
    return web.Response(text="\n".join(problems or ["ok"]) + "\n", status=503 if problems else 200)


async def _healthz(_: web.Request) -> web.Response:
    return _verdict([f"the {loop} loop has stalled" for loop in health.stalled()])


async def _readyz(_: web.Request) -> web.Response:
    return _verdict(health.unready())


@asynccontextmanager
async def serving(
    bind: str,
    registry: CollectorRegistry,
    routes: Iterable[web.RouteDef] = (),
    before_scrape: Callable[[], Awaitable[None]] | None = None,
) -> AsyncIterator[None]:
    async def metrics(_: web.Request) -> web.Response:
        if before_scrape:
            await before_scrape()
        body = await asyncio.to_thread(generate_latest, registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application(client_max_size=limits.HTTP_BODY_BYTES)
    app.add_routes(
        [
            *routes,
            web.get("/metrics", metrics),
            web.get("/healthz", _healthz),
            web.get("/readyz", _readyz),
        ]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *parse_address(bind), backlog=1024).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise UpperhandError(f"cannot listen on {bind}: {cause}") from None
        yield
    finally:
        await runner.cleanup()
