"""Tells Kafka from time to time how far the log is complete, which is where a rebuild starts."""

import asyncio
import time
from contextlib import suppress
from typing import Self

import msgspec
import numpy as np

from upperhand.config import Config
from upperhand.control.topic import Control, write_control
from upperhand.runtime.errors import Unreachable
from upperhand.selector.closing import Closer
from upperhand.selector.session import Session
from upperhand.store import lifecycle
from upperhand.store.records import Tally

_KEY = ("checkpoint",)
_SHORTEST, _LONGEST = 5.0, 60.0
# The decisions of one chunk close together, and are due within this of each other.
STRADDLE = 250


class Checkpoint(msgspec.Struct):
    time: int = 0
    """Kafka has the output of all input before this, and of all that was due `STRADDLE` before."""
    lead: int = 0
    """The longest that a request of the last window had waited when it was answered."""
    unmatched: dict[str, int] = {}

    @classmethod
    def of(cls, control: Control) -> Self:
        return msgspec.convert(control.get(_KEY, {}), cls)


class Checkpointer:
    def __init__(self, config: Config, closer: Closer) -> None:
        self._config, self._closer = config, closer
        self._longest = max((e.window for e in config.experiments.values()), default=0)
        self._every = min(max(self._longest / 10, _SHORTEST), _LONGEST)
        self._next = 0.0
        self._written: tuple[Session, float] | None = None

    async def write_if_due(self, session: Session) -> None:
        if time.monotonic() > self._next and self._closer.partitions:
            # Other chores report an outage, and an older checkpoint only makes a rebuild longer.
            with suppress(Unreachable, TimeoutError), session.mirror.store.reaching():
                async with asyncio.timeout(20):
                    await self._write(session)

    async def _write(self, session: Session) -> None:
        mirror, closer = session.mirror, self._closer
        longest, every = round(self._longest * 1000) + STRADDLE, round(self._every * 1000)
        settled = await lifecycle.settled(
            mirror, closer.partitions, closer.noted_at, longest, every
        )
        if not settled or not settled.before:
            return
        rosters = mirror.rosters.values()
        counts = {r.name: count for r in rosters if (count := r.tally(Tally.UNMATCHED))}
        activity = session, float(sum(np.abs(roster.rows).sum() for roster in rosters))
        if activity != self._written:
            while await lifecycle.in_outbox(mirror.store, settled.outbox):  # noqa: ASYNC110
                await asyncio.sleep(0.25)
            await mirror.refresh()  # they left the outbox by delivery, and not with the ledger
            checkpoint = Checkpoint(settled.before, settled.lead, counts)
            await write_control(self._config, {_KEY: msgspec.to_builtins(checkpoint)})
        self._written, self._next = activity, time.monotonic() + self._every
