"""Carries on after Redis has gone back to an older state, or has been rebuilt."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from importlib import import_module

from upperhand import metrics
from upperhand.config import Config
from upperhand.messages import to_milliseconds
from upperhand.recovery.startup import Wiped, check_in_use, open_ledger, restore_arms
from upperhand.runtime.errors import Unreachable
from upperhand.runtime.health import health
from upperhand.selector.fences import name_of
from upperhand.selector.restoring import decode_selections, reopen, restore_imports
from upperhand.selector.session import Session
from upperhand.store import lifecycle
from upperhand.store.connection import Store
from upperhand.store.ledger import closed_before, read_open
from upperhand.store.mirror import LedgerChanged, Mirror
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.reader import Reader

# A selector that lost nothing may have read on for a moment before another noticed the loss.
_LOOK_BACK = 10_000
_NEWEST = 20
_CATCHING_UP = "its data has gone back or was replaced, and is being restored from Kafka"

log = logging.getLogger(__name__)


class Keeper:
    """Holds the current session, and replaces it when any part of the selector finds it untrue."""

    def __init__(
        self, config: Config, store: Store, mirror: Mirror, reader: Reader, max_open: int
    ) -> None:
        self._config, self._store, self._reader, self._max_open = config, store, reader, max_open
        self._renewing = asyncio.Lock()
        self.session = Session(config, mirror, reader, max_open)
        self.flushes: list[Callable[[], Awaitable[None]]] = []
        """Once these return, Kafka has every selection that this process has given out."""

    async def check(self) -> None:
        """At the start: Redis may have gone back while no selector was there to see it."""
        session = self.session
        try:
            with self._store.reaching():
                control = await restore_arms(self._config, session.mirror)
                await restore_imports(self._config, session.mirror, control)
                if await self._lacks_newest_selections(session):
                    raise LedgerChanged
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
                    await asyncio.sleep(1)
            health.up("Redis", seen_by="recovery")

    async def _recover(self, failed: Session) -> Session:
        config, store = self._config, self._store
        for flush in self.flushes:
            await flush()
        with store.reaching():
            await check_in_use(config, store)
            # Other selectors may not be able to tell that what they remember is gone.
            await lifecycle.rename(store, failed.mirror.ledger, lifecycle.Stage.IN_USE)
            session = Session(
                config, await open_ledger(config, store), self._reader, self._max_open
            )
            times = await lifecycle.read_through(store)
            names = map(name_of, await self._reader.partitions(config.input_topics))
            since = min((times[name] for name in names if name in times), default=0) - _LOOK_BACK
            control = await restore_arms(config, session.mirror)
            module = await asyncio.to_thread(import_module, "upperhand.log.omissions")  # and Arrow
            omissions = await module.read_omissions(KafkaClients(config))
            # Requests will be read again, and must get the arms that their visitors were shown.
            async with Reader(config) as reader:
                async for _, records in reader.scan_topic(config.topics.selections, since):
                    await reopen(decode_selections(records), session, omissions)
            await restore_imports(config, session.mirror, control)
            if await lifecycle.count_open(store) >= self._max_open:
                log.error(
                    "max_open is reached, so decisions may be missing; run `upperhand rebuild`"
                )
        session.restored_at = time.monotonic()
        return session

    async def _lacks_newest_selections(self, session: Session) -> bool:
        """A ledger that has gone back has lost its newest decisions first."""
        async with Reader(self._config) as reader:
            partitions = await reader.partitions([self._config.topics.selections])
            first, end = (
                await reader.start_offsets(partitions),
                await reader.end_offsets(partitions),
            )
            start = {key: max(first[key], end[key] - _NEWEST) for key in partitions}
            newest = [s async for _, run in reader.scan(start, end) for s in decode_selections(run)]
        missing = [
            to_milliseconds(selection.time)
            for selection in newest
            if (live := session.experiments.get(selection.experiment))
            and not await read_open(session.mirror, live.number, selection.id)
        ]
        return bool(missing) and max(missing) >= await closed_before(session.mirror)
