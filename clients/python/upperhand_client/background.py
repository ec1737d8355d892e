"""Runs an outbox on a thread of its own, for callers that block."""

import asyncio
import selectors
import socket
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from upperhand_client.outbox import Outbox

T = TypeVar("T")

# A forked child shares its parent's epoll, and could take the parent's sockets out of it.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class _Loop(asyncio.SelectorEventLoop):
    """An event loop that can still look up a host name while Python exits."""

    async def getaddrinfo(self, host: Any, port: Any, **options: Any) -> Any:
        try:
            return await super().getaddrinfo(host, port, **options)
        except RuntimeError:  # Thread pools stop before `atexit` runs.
            return socket.getaddrinfo(host, port, **options)


class BackgroundOutbox:
    """An outbox, and the thread that runs its event loop."""

    def __init__(self, make_outbox: Callable[[], Outbox]) -> None:
        async def make() -> Outbox:
            return make_outbox()

        self.loop = _Loop(_Selector())
        self._thread = threading.Thread(target=self.loop.run_forever, name="upperhand", daemon=True)
        self._thread.start()
        self.outbox = self.run(make())

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    def close(self, seconds: float) -> None:
        self.run(self._finish(seconds))
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    async def _finish(self, seconds: float) -> None:
        await self.outbox.close(seconds)
        # Other threads may wait for a flush, which would never return on a stopped loop.
        while flushes := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(flushes)
