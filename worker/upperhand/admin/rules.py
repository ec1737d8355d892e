"""The changes that no person makes, as one chore of the leading selector."""

from contextlib import suppress

from upperhand.admin.lifecycle import Lifecycle
from upperhand.admin.retirement import Retirement
from upperhand.ledger.session import Session
from upperhand.runtime.errors import Unreachable
from upperhand.selector.upkeep import Upkeep
from upperhand.streaming.clients import KafkaClients


class Rules:
    """What they remember is thrown away with the session, or when another selector leads."""

    def __init__(self, clients: KafkaClients, upkeep: Upkeep) -> None:
        self._clients, self._upkeep = clients, upkeep
        self._chores: tuple[Lifecycle, Retirement] | None = None

    async def apply(self, session: Session) -> None:
        await session.activity.note(session.mirror, session.clock())
        if not self._upkeep.is_leader:
            self._chores = None
            return
        if not self._chores or self._chores[0].session is not session:
            self._chores = Lifecycle(self._clients, session), Retirement(session)
        for chore in self._chores:
            # Other chores report an outage, and these only come later for it.
            with suppress(Unreachable, TimeoutError), session.mirror.store.reaching():
                await chore.run()
