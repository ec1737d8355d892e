"""The client for asyncio."""

import asyncio
from typing import Self, Unpack

from upperhand_client.answers import Decision, Ranking
from upperhand_client.base import BaseClient, Call
from upperhand_client.errors import UpperhandError
from upperhand_client.messages import Message, RankOptions, Report, SelectOptions, encode
from upperhand_client.outbox import Outbox, Parcel
from upperhand_client.settings import DEFAULT_URL, ClientOptions, Settings


class AsyncClient(BaseClient):
    """Make one, use it on one event loop, and close it before that loop ends."""

    def __init__(self, url: str = DEFAULT_URL, **options: Unpack[ClientOptions]) -> None:
        self._settings = Settings(url, **options)
        self._outbox: Outbox | None = None

    async def select(self, experiment: str, **options: Unpack[SelectOptions]) -> Decision:
        """Asks what to show. It raises `UpperhandError` only if there is no fallback."""
        call = self._select_call(experiment, options)
        try:
            return self._decision(call, await self._ask(call))
        except UpperhandError as error:
            return self._fall_back(call, error)

    async def rank(self, experiment: str, **options: Unpack[RankOptions]) -> Ranking:
        """Orders the arms by expected reward, and records nothing. Raises `UpperhandError`."""
        return self._ranking(await self._ask(self._rank_call(experiment, options)))

    async def flush(self, seconds: float = 5) -> bool:
        """Waits for the feedback so far to be sent. False if some is still waiting."""
        return self._outbox is None or await self._outbox.flush(seconds)

    async def close(self, seconds: float = 5) -> None:
        """Flushes, drops what is left, and closes the connections."""
        outbox, self._outbox = self._outbox, None
        if outbox:
            await outbox.close(seconds)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _ask(self, call: Call) -> Message:
        seconds = call.deadline or self._settings.deadline
        return await self._open().pool.post(call.route, encode(call.message), seconds, twice=True)

    def _report(self, report: Report) -> None:
        self._open().add(Parcel.of(report))

    def _open(self) -> Outbox:
        if self._outbox is None:
            self._loop = asyncio.get_running_loop()
            self._outbox = Outbox(self._settings, self._count_dropped)
        elif self._loop is not asyncio.get_running_loop():
            raise RuntimeError("this AsyncClient is open on another event loop; close it there")
        return self._outbox
