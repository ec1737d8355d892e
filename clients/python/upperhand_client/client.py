"""The client for code that blocks."""

import atexit
import os
import threading
from functools import partial
from typing import Self, Unpack

from upperhand_client.answers import Decision, Ranking
from upperhand_client.background import BackgroundChannel
from upperhand_client.base import BaseClient, Call
from upperhand_client.channel import Channel
from upperhand_client.connection import DEFAULT_URL, ClientOptions, Settings
from upperhand_client.errors import UpperhandError
from upperhand_client.messages import Message, RankOptions, Report, SelectOptions
from upperhand_client.outbox import Parcel


class Client(BaseClient):
    """Make one, and share it between threads and forked workers. It flushes when Python exits."""

    def __init__(self, url: str = DEFAULT_URL, **options: Unpack[ClientOptions]) -> None:
        self._settings = Settings(url, **options)
        # Threads do not survive a fork, so each process gets its own.
        self._by_process: dict[int, BackgroundChannel] = {}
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
        background = self._by_process.get(os.getpid())
        return background is None or background.run(background.channel.outbox.flush(seconds))

    def close(self, seconds: float = 5) -> None:
        """Flushes, drops what is left, and ends the client's thread."""
        if background := self._by_process.pop(os.getpid(), None):
            atexit.unregister(self.close)
            background.close(seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, call: Call) -> Message:
        background = self._open()
        return background.run(background.channel.ask(call))

    def _report(self, report: Report) -> None:
        background = self._open()
        background.loop.call_soon_threadsafe(background.channel.outbox.add, Parcel.of(report))

    def _open(self) -> BackgroundChannel:
        if background := self._by_process.get(process := os.getpid()):
            return background
        with self._opening:
            if process not in self._by_process:
                make_channel = partial(Channel, self._settings, self._count_dropped)
                self._by_process[process] = BackgroundChannel(make_channel)
                atexit.register(self.close)
            return self._by_process[process]
