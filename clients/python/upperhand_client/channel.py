"""A client's way to the service."""

from collections.abc import Callable

from upperhand_client.base import Call
from upperhand_client.connection import Connection, Settings
from upperhand_client.messages import Message, encode
from upperhand_client.outbox import Outbox


class Channel:
    """A connection and an outbox. It belongs to the event loop that it is made on."""

    def __init__(self, settings: Settings, on_drop: Callable[[int], None]) -> None:
        self._deadline, self._connection = settings.deadline, Connection(settings)
        self.outbox = Outbox(self._connection, settings, on_drop)

    async def ask(self, call: Call) -> Message:
        """A repeated request gets the same selection, so a second try is safe."""
        deadline = self._deadline if call.deadline is None else call.deadline
        return await self._connection.post(call.route, encode(call.message), deadline, tries=2)

    async def close(self, seconds: float) -> None:
        try:
            await self.outbox.close(seconds)
        finally:
            await self._connection.close()
