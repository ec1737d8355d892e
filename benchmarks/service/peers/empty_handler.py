"""The selector's own HTTP server, with a handler that reads JSON and does nothing with it."""

import asyncio
import json
import sys

import msgspec
import uvloop
from aiohttp import web
from prometheus_client import CollectorRegistry

from upperhand.config import Http
from upperhand.web.server import serving


async def handle(call):
    msgspec.json.decode(await call.read())
    return web.Response(body=b"{}", content_type="application/json")


async def main():
    bind = f"127.0.0.1:{json.loads(sys.argv[1])['port']}"
    async with serving(Http(), bind, CollectorRegistry(), [web.post("/v1/select", handle)]):
        print("peer is ready", flush=True)
        await asyncio.Future()


if __name__ == "__main__":
    uvloop.run(main())
