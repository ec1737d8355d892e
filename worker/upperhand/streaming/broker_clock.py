"""The broker's time, which every process shares and no local clock can move."""

import asyncio
import logging
import time
from typing import Protocol, Self

from upperhand.config import Config
from upperhand.runtime.clock import Clock, milliseconds
from upperhand.streaming.publisher import Publisher, RecordSet

PROBE_KEY = b"clock"
LARGE_ERROR = 1000
"""In milliseconds. A smaller difference between two clocks is not worth a step or a warning."""
PROBE_EVERY = 10_000

log = logging.getLogger(__name__)


class _Clients(Protocol):
    """The part of `KafkaClients` that the clock needs."""

    config: Config

    def publisher(self) -> Publisher: ...


def _monotonic() -> int:
    return time.monotonic_ns() // 1_000_000


class BrokerClock:
    """A `Clock` that learns the time from the broker, and goes on by the monotonic clock.

    A probe is a tiny record on the models topic, which the broker stamps. If that topic keeps its
    producers' timestamps, the clock goes on from the local time at which it was made.
    """

    def __init__(
        self, clients: _Clients, *, monotonic: Clock = _monotonic, wall: Clock = milliseconds
    ) -> None:
        self._probe = RecordSet(clients.config.topics.models, [b""], [PROBE_KEY], spread=0)
        self._publisher = clients.publisher()
        self._monotonic, self._wall = monotonic, wall
        self._probed_at = monotonic()
        self._offset = self._wall_offset = wall() - self._probed_at
        """Each is added to the monotonic time: one gives the broker's, the other the local time."""
        self._floor = 0
        self._is_set = self._has_warned = False
        self._probing = asyncio.Lock()

    async def __aenter__(self) -> Self:
        await self._publisher.__aenter__()
        try:
            await self.sync()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._publisher.__aexit__()

    def __call__(self) -> int:
        return max(self._monotonic() + self._offset, self._floor)

    async def sync(self) -> None:
        """Probes if that is due, and so is cheap to call often. Raises `Unreachable`."""
        async with self._probing:
            if self._is_due():
                sent = self._monotonic()
                [receipt] = (await self._publisher.publish([self._probe])).values()
                self._probed_at = self._monotonic()
                self._wall_offset = self._wall() - self._probed_at
                if receipt.append_time is not None:
                    self._correct(receipt.append_time, sent)
                self._is_set = True

    def _is_due(self) -> bool:
        now = self._monotonic()
        # The monotonic clock stands still while a machine is suspended; the wall clock does not.
        has_jumped = abs(self._wall() - now - self._wall_offset) > LARGE_ERROR
        return has_jumped or not (self._is_set and 0 <= now - self._probed_at <= PROBE_EVERY)

    def _correct(self, stamp: int, sent: int) -> None:
        # The broker stamped the probe at some moment between our sending it and its answer.
        least, most = stamp - self._probed_at, stamp - min(sent, self._probed_at)
        before = self()
        self._offset = min(max(self._offset, least), most) if self._is_set else least
        is_small = self._is_set and before - (self._probed_at + self._offset) <= LARGE_ERROR
        self._floor = before if is_small else 0

        skew = self._wall_offset - min(max(self._wall_offset, least), most)
        is_off = abs(skew) > LARGE_ERROR
        if is_off and not self._has_warned:
            log.warning("%s; the service goes by the broker's", describe_skew(skew))
        self._has_warned = is_off


def describe_skew(skew: int) -> str:
    """`skew` is this machine's time less the broker's, in milliseconds."""
    direction = "ahead of" if skew > 0 else "behind"
    return f"this machine's clock is {abs(skew) / 1000:,.1f} s {direction} the broker's"
