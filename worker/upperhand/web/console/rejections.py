"""The latest rejected messages, grouped by their reason."""

import asyncio
import time
from base64 import b64decode
from collections import Counter, deque
from contextlib import aclosing, suppress
from dataclasses import dataclass

import msgspec

from upperhand.messages import Rejected, to_time
from upperhand.reports.blocks import Block, Note, Section, Table
from upperhand.runtime.errors import Unreachable
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.reader import Offsets
from upperhand.streaming.runs import Record

_KEPT = 500
_LISTED = 10
_FRESH_FOR = 2.0
_PATIENCE = 3.0
_LONGEST_REASON = 300


class _Addressed(msgspec.Struct):
    """The part of any message that names its experiment."""

    experiment: str | int | None = None


@dataclass(frozen=True)
class _Rejection:
    """It keeps none of the payload, which may name a user."""

    time: int
    experiments: frozenset[str]
    reason: str
    topic: str


class Rejections:
    """Follows the end of the `rejected` topic, while somebody looks."""

    def __init__(self, clients: KafkaClients) -> None:
        self._clients = clients
        self._latest = deque[_Rejection](maxlen=_KEPT)
        self._read_to: Offsets = {}
        self._read_at, self._is_behind = -_FRESH_FOR, False
        self._reading = asyncio.Lock()

    async def section(self, experiment: str | None = None) -> Section:
        """Of one experiment, or of all messages."""
        async with self._reading:
            if time.monotonic() - self._read_at > _FRESH_FOR:
                self._is_behind = True
                with suppress(Unreachable, TimeoutError):
                    async with asyncio.timeout(_PATIENCE):
                        await self._read_news()
                    self._is_behind = False
                self._read_at = time.monotonic()
        own = [r for r in reversed(self._latest) if experiment in (None, *r.experiments)]
        counts = Counter((r.reason, r.topic) for r in own)
        last = {(r.reason, r.topic): r.time for r in reversed(own)}
        rows = [
            (f"{to_time(last[key]):%Y-%m-%d %H:%M:%S}", f"{count:,}", *key)
            for key, count in list(counts.items())[:_LISTED]
        ]
        blocks: list[Block] = ["Kafka did not answer in time, so some may be missing."]
        blocks *= self._is_behind
        if not rows:
            return Section("Recent rejections", blocks or ["No message was rejected lately."])
        note = (
            f"These messages came over Kafka and could not be used. They are among the last "
            f"{_KEPT} on the topic {self._clients.config.topics.rejected}, which has each in full."
        )
        table = Table(("Last seen (UTC)", "Count", "Reason", "Topic"), rows, prose=True)
        return Section("Recent rejections", [*blocks, table, Note(note)])

    async def _read_news(self) -> None:
        async with self._clients.reader() as reader:
            partitions = await reader.partitions([self._clients.config.topics.rejected])
            first, ends = (
                await reader.start_offsets(partitions),
                await reader.end_offsets(partitions),
            )
            read_to = {p: offset for p, offset in self._read_to.items() if offset <= ends.get(p, 0)}
            start = {p: max(first[p], ends[p] - _KEPT, read_to.get(p, 0)) for p in partitions}
            async with aclosing(reader.scan(start, ends)) as scan:
                async for partition, records in scan:
                    for record in records:
                        with suppress(ValueError):  # Anybody may have written to the topic.
                            self._latest.append(self._decode(record))
                        self._read_to[partition] = record.offset + 1
                        await asyncio.sleep(0)  # Selections go first.

    def _decode(self, record: Record) -> _Rejection:
        rejected = msgspec.json.decode(record.value or b"", type=Rejected)
        inputs = self._clients.config.inputs
        names = {i.experiment for i in inputs if i.topic == rejected.topic and i.experiment}
        with suppress(ValueError, RecursionError):
            payload = b64decode(rejected.payload_base64)
            named = msgspec.json.decode(payload, type=_Addressed).experiment
            names |= set() if named is None else {str(named)[:_LONGEST_REASON]}
        reason = rejected.reason[:_LONGEST_REASON]
        return _Rejection(record.timestamp, frozenset(names), reason, rejected.topic)
