"""The client for asyncio."""

from typing import Self, Unpack

from upperhand_client.answers import Decision, Ranking
from upperhand_client.base import BaseClient, Call
from upperhand_client.channel import Channel
from upperhand_client.connection import DEFAULT_URL, ClientOptions, Settings
from upperhand_client.errors import UpperhandError
from upperhand_client.messages import Message, RankOptions, Report, SelectOptions
from upperhand_client.outbox import Parcel


class AsyncClient(BaseClient):
    """Make one, use it on one event loop, and close it before that loop ends."""

    def __init__(self, url: str = DEFAULT_URL, **options: Unpack[ClientOptions]) -> None:
        self._settings = Settings(url, **options)
        self._channel: Channel | None = None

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
        return self._channel is None or await self._channel.outbox.flush(seconds)

    async def close(self, seconds: float = 5) -> None:
        """Flushes, drops what is left, and closes the connections."""
        channel, self._channel = self._channel, None
        if channel:
            await channel.close(seconds)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _ask(self, call: Call) -> Message:
        return await self._open().ask(call)

    def _report(self, report: Report) -> None:
        self._open().outbox.add(Parcel.of(report))

    def _open(self) -> Channel:
        if self._channel is None:
            self._channel = Channel(self._settings, self._count_dropped)
        return self._channel
