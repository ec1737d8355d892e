"""Keeps a `ControlState` up to date with the control topic."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import aclosing
from typing import NoReturn, Self

from upperhand.control.codec import Decoder, encode_key
from upperhand.control.records import Change, ControlRecord, Key, Stage, TemplateCopy
from upperhand.control.state import ControlState
from upperhand.control.writer import write_control
from upperhand.runtime.errors import Unreachable
from upperhand.runtime.health import health
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.runs import Partition, Record
from upperhand.streaming.topic_settings import DAY, longest_window

_RETRY_SECONDS = 0.5
_POLLS_PER_VERIFICATION = 50
# How the keys start of the records that archiving deletes. A first read decodes only those left.
_FLEETING = tuple(encode_key((own.TAG,))[:-1] for own in (TemplateCopy, Stage, Change))

log = logging.getLogger(__name__)


class ControlFollower:
    """Reads the topic on entry, and later on request. Only `follow` ever writes.

    A topic that does not exist counts as empty. A record of a newer format raises `BadInput`.
    """

    def __init__(self, clients: KafkaClients) -> None:
        self.state, self.config = ControlState(), clients.config
        self._clients, self._reader = clients, clients.reader()
        self._partition = Partition(clients.config.topics.control, 0)
        self._decoder = Decoder()
        self._exists = False
        self._last: Record | None = None
        self._lost: dict[Key, ControlRecord] = {}
        self._reading = asyncio.Lock()
        self._reads_begun = self._latest_finished = 0
        self._failure: Unreachable | None = None
        self._must_verify = False

    async def __aenter__(self) -> Self:
        await self._reader.__aenter__()
        try:
            await self.catch_up()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._reader.__aexit__()

    async def catch_up(self) -> None:
        """Afterwards `state` has all that was written before the call. Raises `Unreachable`.

        Calls that wait at the same time share one read.
        """
        begun_before = self._reads_begun
        async with self._reading:
            if self._latest_finished <= begun_before:
                self._reads_begun += 1
                try:
                    await self._read_news()
                    self._failure = None
                except Unreachable as error:
                    self._failure, self._exists, self._must_verify = error, False, True
                self._latest_finished = self._reads_begun
            if self._failure:
                raise Unreachable(str(self._failure))

    async def follow(self, poll_seconds: float = 0.1) -> NoReturn:
        """Catches up for ever, through outages, and writes back any records that Kafka loses."""
        while True:
            try:
                for _ in range(_POLLS_PER_VERIFICATION):
                    await self.catch_up()
                    await self._write_back()
                    health.up("Kafka", seen_by="control")
                    await asyncio.sleep(poll_seconds)
                self._must_verify = True
            except Unreachable as error:
                health.down("Kafka", str(error), seen_by="control")
                await asyncio.sleep(_RETRY_SECONDS)

    async def write(
        self, *records: ControlRecord, delete: Iterable[ControlRecord | Key] = ()
    ) -> None:
        """Afterwards `state` shows the change. Raises `Unreachable`."""
        await write_control(self._clients, *records, delete=delete)
        await self.catch_up()

    async def make_room_for(self, window: float) -> None:
        """Has Kafka keep its input for as long as recovery needs with a window of these seconds."""
        if window > max(longest_window(self.config), DAY):
            await self._clients.ensure_topics(window)

    def unused_parts(self, now_ms: int) -> list[Key]:
        """The keys of pieces of large records that nothing points to, and that can be deleted."""
        return self._decoder.unused_parts(now_ms)

    async def _read_news(self) -> None:
        partition = self._partition
        self._exists = self._exists or bool(await self._reader.partitions([partition.topic]))
        if not self._exists:
            return  # a broker that has just started may not know it yet, so nothing is concluded
        end = (await self._reader.end_offsets([partition]))[partition]
        if end == self.state.offset and not self._must_verify:
            return
        if end < self.state.offset or not await self._continue_to(end):
            log.error("%s has lost records; writing back those that are known", partition.topic)
            self._lost = {record.key: record for record in self.state}
            self._decoder, self._last, self.state.offset = Decoder(), None, 0
            await self._continue_to(end)
        self._must_verify = False

    async def _continue_to(self, end: int) -> bool:
        """False if the last record seen has been replaced, which shows that the topic is new."""
        last = self._last
        start = {self._partition: last.offset if last else 0}
        scan = self._reader.scan(start, {self._partition: end})
        # Until Kafka compacts the topic, most of it may be the life of experiments long archived.
        is_first, held = not (last or self._lost), dict[bytes, Record]()
        try:
            async with aclosing(scan):
                async for _, records in scan:
                    for stored in records:
                        if last and stored.offset <= last.offset:
                            if _contents(stored) != _contents(last):
                                return False
                            continue
                        if not (is_first and stored.key and stored.key.startswith(_FLEETING)):
                            self._apply(stored)
                        elif stored.value is None:
                            held.pop(stored.key, None)
                        else:
                            held[stored.key] = stored
                        self._last, self.state.offset = stored, stored.offset + 1
        finally:
            for stored in held.values():
                self._apply(stored)
        self.state.offset = end
        return True

    def _apply(self, stored: Record) -> None:
        if change := self._decoder.decode(stored):
            self.state.apply(*change)
            self._lost.pop(change[0], None)

    async def _write_back(self) -> None:
        if self.state.offset and not self._exists:
            await self._clients.ensure_topics()
        elif self._lost:
            await write_control(self._clients, *self._lost.values())


def _contents(stored: Record) -> tuple[int, bytes | None, bytes | None]:
    return stored.timestamp, stored.key, stored.value


async def read_control(clients: KafkaClients) -> ControlState:
    async with ControlFollower(clients) as follower:
        return follower.state
