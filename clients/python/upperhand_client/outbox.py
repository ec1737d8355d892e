"""Sends feedback in batches, and tries again until the service has it."""

import asyncio
import random
import time
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from upperhand_client.async_pool import AsyncPool
from upperhand_client.errors import Refused, Unavailable
from upperhand_client.log import warn
from upperhand_client.messages import Report, encode
from upperhand_client.settings import Settings

_ROUTES = "fallbacks", "impressions", "rewards"
_BATCH = 500
_BETWEEN_BATCHES = 0.05
_CALL_SECONDS = 10
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
# One message can cause these, so the others of its batch may still be good.
_FAULTS_OF_A_MESSAGE = 400, 413


@dataclass(slots=True, eq=False)
class Parcel:
    """A report as bytes. They are made at once, so a bad value raises where it was passed."""

    route: str
    body: bytes
    is_repeatable: bool
    then: "Parcel | None"
    decided_at: float | None
    queued_at: float

    @classmethod
    def of(cls, report: Report) -> Self:
        message = dict(report.message)
        if report.route == "rewards" and report.is_repeatable:
            message.setdefault("reward_id", uuid.uuid4().hex)  # so that copies count once
        decided_at, then = message.pop("time", None), report.then and cls.of(report.then)
        body = encode(message)
        return cls(report.route, body, report.is_repeatable, then, decided_at, time.monotonic())

    def json(self) -> bytes:
        """A fallback says how old it is at each try."""
        if self.decided_at is None:
            return self.body
        return b'{"age":%.3f,%s' % (max(time.time() - self.decided_at, 0), self.body[1:])


class Outbox:
    """Holds feedback in memory. It belongs to the event loop that it is made on."""

    def __init__(self, settings: Settings, on_drop: Callable[[int], None]) -> None:
        self.pool, self._settings, self._on_drop = AsyncPool(settings), settings, on_drop
        self._queues = {route: deque[Parcel]() for route in _ROUTES}
        self._waiting: set[Parcel] = set()
        self._has_work, self._progress = asyncio.Event(), asyncio.Condition()
        self._sender = asyncio.create_task(self._send_forever())

    def add(self, parcel: Parcel) -> None:
        if len(self._waiting) >= self._settings.max_waiting:
            self._drop([parcel], f"{len(self._waiting)} messages are waiting already")
            return
        self._waiting.add(parcel)
        self._queues[parcel.route].append(parcel)
        self._has_work.set()

    async def flush(self, seconds: float) -> bool:
        """Whether all that is waiting now has been accepted or dropped within this time."""
        earlier = self._waiting | {parcel.then for parcel in self._waiting if parcel.then}
        try:
            async with asyncio.timeout(seconds), self._progress:
                return await self._progress.wait_for(lambda: earlier.isdisjoint(self._waiting))
        except TimeoutError:
            return False

    async def close(self, seconds: float) -> None:
        try:
            await self.flush(seconds)
        finally:
            self._sender.cancel()
            await asyncio.wait([self._sender])
            self._drop(list(self._waiting), "the client was closed before the service took it")
            async with self._progress:
                self._progress.notify_all()
            await self.pool.close()

    async def _send_forever(self) -> None:
        queues = self._queues.values()
        while True:
            await self._has_work.wait()
            for queue in filter(None, queues):
                await self._deliver([queue.popleft() for _ in range(min(len(queue), _BATCH))])
            async with self._progress:
                self._progress.notify_all()
            if not any(queues):
                self._has_work.clear()
                await asyncio.sleep(_BETWEEN_BATCHES)

    async def _deliver(self, batch: list[Parcel]) -> None:
        """Later feedback waits meanwhile, since of a decision's ratings the last one counts."""
        pause = _FIRST_PAUSE
        while batch:
            try:
                body = b"[%s]" % b",".join(parcel.json() for parcel in batch)
                await self.pool.post(batch[0].route, body, _CALL_SECONDS)
            except Unavailable as error:
                batch = self._worth_another_try(batch, error)
                await asyncio.sleep(random.uniform(pause / 2, pause))
                pause = min(2 * pause, _LONGEST_PAUSE)
                continue
            except Refused as error:
                if len(batch) > 1 and error.status in _FAULTS_OF_A_MESSAGE:
                    await self._deliver(batch[: len(batch) // 2])
                    await self._deliver(batch[len(batch) // 2 :])
                else:
                    self._drop(batch, error)
                return
            self._waiting.difference_update(batch)
            for following in filter(None, (parcel.then for parcel in batch)):
                self.add(following)
            return

    def _worth_another_try(self, batch: list[Parcel], error: Unavailable) -> list[Parcel]:
        oldest = time.monotonic() - self._settings.retry_for
        lost = [
            parcel
            for parcel in batch
            if parcel.queued_at < oldest or (error.may_have_arrived and not parcel.is_repeatable)
        ]
        self._drop(lost, error)
        warn("feedback is waiting", error)
        return [parcel for parcel in batch if parcel in self._waiting]

    def _drop(self, parcels: Sequence[Parcel], cause: object) -> None:
        if parcels:
            self._waiting.difference_update(parcels)
            self._on_drop(len(parcels))
            warn("feedback was dropped", cause)
