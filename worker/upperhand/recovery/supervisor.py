"""Keeps a selector's session true when Redis goes back to an older state, or is rebuilt."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from importlib import import_module

from upperhand import metrics
from upperhand.control.follower import ControlFollower
from upperhand.ledger.capacity import Capacity
from upperhand.ledger.counters.mirror import Mirror
from upperhand.ledger.session import Session
from upperhand.recovery import restoring
from upperhand.recovery.startup import Wiped, open_ledger
from upperhand.runtime.clock import Clock
from upperhand.runtime.errors import Unreachable, UpperhandError
from upperhand.runtime.health import health
from upperhand.store import lifecycle
from upperhand.store.connection import Store
from upperhand.store.ledger import LedgerChanged
from upperhand.streaming.clients import KafkaClients

# A ledger that is this much further behind than two windows is rebuilt, since opening all the
# decisions that it has lost at once would take too much memory.
_FAR_BEHIND = 60_000
_CATCHING_UP = "its data has gone back or was replaced, and is being restored from Kafka"

log = logging.getLogger(__name__)


class Supervisor:
    """Holds the current session, and replaces it when any part of the selector finds it untrue."""

    session: Session

    def __init__(
        self, clients: KafkaClients, store: Store, control: ControlFollower, clock: Clock
    ) -> None:
        self._clients, self._store, self._control, self._clock = clients, store, control, clock
        self._capacity = Capacity(clients.config.max_open)
        self._renewing = asyncio.Lock()
        self.restored_at: float | None = None
        """When published selections were last put back in the ledger."""
        self.flushes: list[Callable[[], Awaitable[None]]] = []
        """Once these return, Kafka has every selection that this process has given out."""

    async def start(self) -> None:
        """Redis may have gone back while no selector was there to see it."""
        session = self.session = Session(
            await self._open(), self._control, self._clock, self._capacity
        )
        try:
            with self._store.reaching():
                await self._capacity.measure(session.mirror.ledger)
                await session.follow_control()
                lacks = await restoring.lacks_newest_selections(self._clients, session)
                if lacks or self._needs_rebuild(session.mirror):
                    raise LedgerChanged
                await restoring.restore_imports(self._clients, session)
        except LedgerChanged:
            await self.renew(session)

    async def renew(self, failed: Session) -> None:
        """Returns once there is a newer session, however long that takes."""
        async with self._renewing:
            if self.session is not failed:
                return
            metrics.RECOVERIES.inc()
            health.down("Redis", _CATCHING_UP, seen_by="recovery", anew=True)
            told = False
            while self.session is failed:
                try:
                    self.session = await self._recover(failed)
                except (Wiped, Unreachable, LedgerChanged) as error:
                    if isinstance(error, Wiped) and not told:
                        log.error("%s", error)
                        told = True
                    health.down("Redis", str(error), seen_by="recovery")
                    await asyncio.sleep(0.5)
            self.restored_at = time.monotonic()
            health.up("Redis", seen_by="recovery")

    async def _open(self) -> Mirror:
        return await open_ledger(self._clients, self._store, self._control, self._clock, True)

    async def _recover(self, failed: Session) -> Session:
        for flush in self.flushes:
            await flush()
        with self._store.reaching():
            # Other selectors may not be able to tell that what they remember is gone.
            await lifecycle.start_new_epoch(failed.mirror.ledger)
            if self._needs_rebuild(mirror := await self._open()):
                await self._rebuild()
                mirror = await self._open()
            session = Session(mirror, self._control, self._clock, self._capacity)
            await session.follow_control()
            await restoring.finish_replaced(self._clients, session, failed.mirror.ledger.name)
            await restoring.reopen_recent(self._clients, session)
            await restoring.restore_imports(self._clients, session)
        return session

    def _needs_rebuild(self, mirror: Mirror) -> bool:
        state = self._control.state
        longest = max((experiment.window for experiment in state.experiments.values()), default=0)
        behind = state.checkpoint.time - mirror.closed_before
        return mirror.excluded != state.excluded_periods or behind > 2000 * longest + _FAR_BEHIND

    async def _rebuild(self) -> None:
        module = await asyncio.to_thread(import_module, "upperhand.recovery.rebuild")  # and Arrow
        async with lifecycle.building(self._store):
            if self._needs_rebuild(await self._open()):  # or another selector has done it
                rebuild = module.Rebuild(self._clients, self._store, self._control, self._clock)
                try:
                    await rebuild.run(self._control.state.excluded_periods)
                except (Unreachable, LedgerChanged):
                    raise
                except UpperhandError as error:
                    log.error("going on with the data that Redis has: %s", error)
