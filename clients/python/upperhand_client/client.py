"""The client for code that blocks."""

import atexit
import os
import threading
from functools import partial
from typing import Self, Unpack

from upperhand_client.answers import Decision, Ranking
from upperhand_client.background import BackgroundOutbox
from upperhand_client.base import BaseClient, Call
from upperhand_client.blocking_pool import BlockingPool
from upperhand_client.errors import UpperhandError
from upperhand_client.messages import Message, RankOptions, Report, SelectOptions, encode
from upperhand_client.outbox import Outbox, Parcel
from upperhand_client.settings import DEFAULT_URL, ClientOptions, Settings


class Client(BaseClient):
    """Make one, and share it between threads and forked workers. It flushes when Python exits."""

    def __init__(self, url: str = DEFAULT_URL, **options: Unpack[ClientOptions]) -> None:
        self._settings = Settings(url, **options)
        # Threads and sockets do not survive a fork, so both are kept by the process's id.
        self._pools: dict[int, BlockingPool] = {}
        self._outboxes: dict[int, BackgroundOutbox] = {}
        self._opening = threading.Lock()

    def select(self, experiment: str, **options: Unpack[SelectOptions]) -> Decision:
        """Asks what to show. It raises `UpperhandError` only if there is no fallback."""
        call = self._select_call(experiment, options)
        try:
            return self._decision(call, self._ask(call))
        except UpperhandError as error:
            return self._fall_back(call, error)

    def rank(self, experiment: str, **options: Unpack[RankOptions]) -> Ranking:
        """Orders the arms by expected reward, and records nothing. Raises `UpperhandError`."""
        return self._ranking(self._ask(self._rank_call(experiment, options)))

    def flush(self, seconds: float = 5) -> bool:
        """Waits for the feedback so far to be sent. False if some is still waiting."""
        background = self._outboxes.get(os.getpid())
        return background is None or background.run(background.outbox.flush(seconds))

    def close(self, seconds: float = 5) -> None:
        """Flushes, drops what is left, and ends the client's thread."""
        if pool := self._pools.pop(os.getpid(), None):
            pool.close()
        if background := self._outboxes.pop(os.getpid(), None):
            atexit.unregister(self.close)
            background.close(seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, call: Call) -> Message:
        if (pool := self._pools.get(process := os.getpid())) is None:
            pool = self._pools.setdefault(process, BlockingPool(self._settings))
        return pool.post(call.route, encode(call.message), call.deadline or self._settings.deadline)

    def _report(self, report: Report) -> None:
        background = self._open()
        background.loop.call_soon_threadsafe(background.outbox.add, Parcel.of(report))

    def _open(self) -> BackgroundOutbox:
        if background := self._outboxes.get(process := os.getpid()):
            return background
        with self._opening:
            if process not in self._outboxes:
                make_outbox = partial(Outbox, self._settings, self._count_dropped)
                self._outboxes[process] = BackgroundOutbox(make_outbox)
                atexit.register(self.close)
            return self._outboxes[process]
