"""Stands between a client and the service, to delay calls and to lose answers."""

import asyncio
import contextlib
import json
import threading

import aiohttp
from aiohttp import web

from upperhand import local


class Proxy:
    """`mishaps[route]` lists what happens to that route's next calls, one word a call:

    `lose` passes the call on and hangs up; `stall` passes it on and never answers; `hold` keeps it
    until `release`, and answers 504; `trickle` answers a byte at a time; a number is a status,
    and a dictionary is an answer.
    """

    def __init__(self, target):
        self.url, self._target = f"http://127.0.0.1:{local.free_port()}", target
        self.mishaps, self.calls, self.answers, self._held = {}, [], [], []

    @contextlib.contextmanager
    def running(self):
        self._loop, started = asyncio.new_event_loop(), threading.Event()
        runner = asyncio.Runner(loop_factory=lambda: self._loop)
        thread = threading.Thread(target=self._run, args=(runner, started))
        thread.start()
        started.wait()
        try:
            yield self
        finally:
            self._loop.call_soon_threadsafe(self._stopping.set)
            thread.join()

    def release(self):
        """Returns the service's answer to the call that has been held longest."""
        passing = self._pass_on(*self._held.pop(0))
        return json.loads(asyncio.run_coroutine_threadsafe(passing, self._loop).result().body)

    def bodies(self, route):
        return [body for own, body in self.calls if own == route]

    def _run(self, runner, started):
        with runner:
            runner.run(self._serve(started))

    async def _serve(self, started):
        self._stopping = asyncio.Event()
        runner = web.ServerRunner(web.Server(self._handle), shutdown_timeout=0.1)
        await runner.setup()
        async with aiohttp.ClientSession() as self._session:
            await web.TCPSite(runner, "127.0.0.1", int(self.url.rpartition(":")[2])).start()
            started.set()
            await self._stopping.wait()
            await runner.cleanup()

    async def _handle(self, call):
        route, body = call.path.removeprefix("/v1/"), await call.read()
        mishap = self.mishaps[route].pop(0) if self.mishaps.get(route) else None
        sent = call.path, body, {"Authorization": call.headers.get("Authorization", "")}
        if mishap == "hold":
            self._held.append(sent)
            mishap = 504
        self.calls.append((route, json.loads(body)))
        if isinstance(mishap, int):
            return web.Response(status=mishap, text="<h1>A proxy's own page</h1>")
        if isinstance(mishap, dict):
            return web.json_response(json.loads(body) | mishap)
        if mishap == "trickle":
            return await self._trickle(call)
        response = await self._pass_on(*sent)
        if mishap == "stall":
            await self._stopping.wait()
        if mishap == "lose":
            call.transport.abort()
        return response

    async def _pass_on(self, path, body, headers):
        async with self._session.post(self._target + path, data=body, headers=headers) as answer:
            self.answers.append(await answer.json())
            return web.Response(body=await answer.read(), status=answer.status)

    async def _trickle(self, call):
        response = web.StreamResponse()
        await response.prepare(call)
        with contextlib.suppress(ConnectionError):
            while not self._stopping.is_set():
                await response.write(b" ")
                await asyncio.sleep(0.01)
        return response
