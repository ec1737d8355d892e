"""Stands between the service and one of the test's servers, to break their connections."""

import asyncio
import contextlib
import socket
import struct
import threading

from upperhand import local

_RESET_ON_CLOSE = socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)


class Relay:
    def __init__(self):
        self.port = local.free_port()
        self.address = f"127.0.0.1:{self.port}"
        self._callers, self.resets = set(), 0

    @contextlib.contextmanager
    def leading_to(self, address):
        self._target, self._loop = address.split(":"), asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        listener = socket.create_server(("127.0.0.1", self.port))
        runner = asyncio.Runner(loop_factory=lambda: self._loop)
        thread = threading.Thread(target=self._run, args=(runner, listener))
        thread.start()
        try:
            yield self
        finally:
            self._loop.call_soon_threadsafe(self._stopping.set)
            thread.join()

    def cut(self):
        self.resets += len(self._callers)
        self._loop.call_soon_threadsafe(self._reset_all)

    def _reset_all(self):
        for caller in self._callers:
            caller.transport.abort()

    def _run(self, runner, listener):
        async def serve():
            async with await asyncio.start_server(self._connect, sock=listener):
                await self._stopping.wait()
                self._reset_all()

        with runner:
            runner.run(serve())

    async def _connect(self, asked, caller):
        caller.get_extra_info("socket").setsockopt(*_RESET_ON_CLOSE)
        self._callers.add(caller)
        with contextlib.suppress(asyncio.CancelledError):
            answered, server = await asyncio.open_connection(*self._target)
            await asyncio.gather(_pass_on(asked, server), _pass_on(answered, caller))
        self._callers.remove(caller)


async def _pass_on(source, sink):
    with contextlib.suppress(OSError):
        while data := await source.read(1 << 16):
            sink.write(data)
            await sink.drain()
    sink.close()
