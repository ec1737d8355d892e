"""Turns a batch of records into requests, impressions, rewards and rejections."""

import logging
from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from operator import attrgetter
from typing import Any, Generic

from upperhand import metrics
from upperhand.config import Config
from upperhand.inputs.checks import (
    DECODING_ERRORS,
    SURELY_SMALL,
    Unusable,
    check_shape,
    may_hold_long_integer,
)
from upperhand.inputs.framed import FramedMapping, schema_ids
from upperhand.inputs.layouts import TabSeparated
from upperhand.inputs.mapping import JsonMapping, LayoutMapping
from upperhand.inputs.records import envelope_bytes, is_tombstone, unpack
from upperhand.inputs.values import M, MessageReader
from upperhand.messages import Impression, Message, Rejected, Request, Reward
from upperhand.runtime import limits
from upperhand.runtime.throttle import Throttle
from upperhand.streaming.runs import Partition, Record, Run
from upperhand.streaming.schema_registry import SchemaRegistry

_value, _key, _headers = attrgetter("value"), attrgetter("key"), attrgetter("headers")
_PAYLOAD_BYTES = 256 * 1024
_OPENING_BRACE = ord("{")

log = logging.getLogger(__name__)


def _log_rejections(causes: Counter[str]) -> None:
    """The full reason stays out of the log, because it can quote the message."""
    [(cause, count)] = causes.most_common(1)
    line = "messages rejected: %d, most often as %s (%d); the `rejected` topic says why"
    log.warning(line, causes.total(), cause, count)


_rejections = Throttle(_log_rejections)


@dataclass(slots=True)
class Pile(Generic[M]):
    """Messages of one type, and where each came from. Those of one record keep their order."""

    messages: list[M] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    partitions: list[Partition] = field(default_factory=list)

    def add(self, messages: list[M], records: list[Record], partition: Partition) -> None:
        self.messages += messages
        self.records += records
        self.partitions += [partition] * len(records)

    def keep(self, wanted: Sequence[bool]) -> None:
        self.messages = list(compress(self.messages, wanted))
        self.records = list(compress(self.records, wanted))
        self.partitions = list(compress(self.partitions, wanted))


@dataclass(slots=True)
class Inbox:
    """The messages of a batch by type, and its rejections with the cause of each."""

    requests: Pile[Request] = field(default_factory=Pile[Request])
    impressions: Pile[Impression] = field(default_factory=Pile[Impression])
    rewards: Pile[Reward] = field(default_factory=Pile[Reward])
    archived: Pile[Request] = field(default_factory=Pile[Request])
    """The requests for archived experiments, which are answered without the ledger."""
    rejected: list[Rejected] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)

    def pile_of(self, message_type: object) -> Pile[Any]:
        if message_type is Request:
            return self.requests
        return self.impressions if message_type is Impression else self.rewards

    def reject(self, error: Unusable, record: Record, partition: Partition) -> None:
        payload = record.value or b""
        kept = b64encode(payload[:_PAYLOAD_BYTES]).decode()
        cut = len(payload) > _PAYLOAD_BYTES
        self.rejected.append(Rejected(str(error), *partition, record.offset, kept, cut))
        self.causes.append(error.cause)

    def sift(self, pile: Pile[M], check: Callable[[M, Record], object]) -> None:
        """Rejects the messages for which the check raises `Unusable`."""
        rows = list(zip(pile.messages, pile.records, pile.partitions, strict=True))
        pile.messages, pile.records, pile.partitions = [], [], []
        for message, record, partition in rows:
            try:
                check(message, record)
            except Unusable as error:
                self.reject(error, record, partition)
            else:
                pile.add([message], [record], partition)

    def count_rejections(self) -> None:
        """Adds them to the metrics, and to the log's one line a minute."""
        for cause in self.causes:
            metrics.REJECTED.labels(cause).inc()
        _rejections.add(
            f"{cause} on {rejected.topic}"
            for cause, rejected in zip(self.causes, self.rejected, strict=True)
        )


class Decoder:
    """Reads the records of our own input topics, and of those that `inputs` map."""

    def __init__(self, config: Config) -> None:
        self._own: dict[str, MessageReader[Any]] = {
            config.topics.requests: MessageReader(Request),
            config.topics.impressions: MessageReader(Impression),
            config.topics.rewards: MessageReader(Reward),
        }
        self._mapped = {
            topic: _mapping(config, topic) for topic in {s.topic for s in config.inputs}
        }
        self.schemas = {t: m.schemas for t, m in self._mapped.items() if type(m) is FramedMapping}
        """Of each topic that needs the registry."""

    async def fetch_schemas(self, runs: Mapping[Partition, Run]) -> None:
        """Raises `Unreachable`."""
        for partition, run in runs.items():
            if schemas := self.schemas.get(partition.topic):
                await schemas.settle(schema_ids(run.records))

    def as_json(self, topic: str, value: bytes) -> bytes:
        """A record's value, or a rejection's payload, as JSON if it was not. Raises `Unusable`."""
        return mapping.as_json(value) if (mapping := self._mapped.get(topic)) else value

    def decode(self, runs: Mapping[Partition, Run]) -> Inbox:
        """The records' schemas must be settled, by `fetch_schemas` or by `hold_back_unreadable`."""
        inbox = Inbox()
        for partition, run in runs.items():
            if run.records:
                read = self._read_own if partition.topic in self._own else self._read_mapped
                read(inbox, partition, run.records)
        requests = inbox.requests.records
        if any(map(_headers, requests)) or _longest(map(_key, requests)) > limits.ENVELOPE_BYTES:
            inbox.sift(inbox.requests, _check_envelope)
        return inbox

    def _read_own(self, inbox: Inbox, partition: Partition, records: list[Record]) -> None:
        reader = self._own[partition.topic]
        messages = _all_at_once(reader, list(map(_value, records)))
        if messages is None:
            _read_each(inbox, partition, records, lambda value: (reader.read(value),))
        else:
            inbox.pile_of(reader.message_type).add(messages, records, partition)

    def _read_mapped(self, inbox: Inbox, partition: Partition, records: list[Record]) -> None:
        mapping = self._mapped[partition.topic]
        if None in map(_value, records):
            records = [record for record in records if not is_tombstone(record)]
        _read_each(inbox, partition, records, mapping.read, type(mapping) is JsonMapping)


def _mapping(config: Config, topic: str) -> JsonMapping | LayoutMapping | FramedMapping:
    sources = [source for source in config.inputs if source.topic == topic]
    if sources[0].needs_registry:
        return FramedMapping(sources, SchemaRegistry(config.kafka))
    if sources[0].format == "tsv":
        return LayoutMapping(sources, TabSeparated())
    return JsonMapping(sources)


def _all_at_once(reader: MessageReader[M], values: list[bytes]) -> list[M] | None:
    """None unless every value is one message of the strict type."""
    try:
        longest = max(map(len, values))
        if longest > limits.NAME_LENGTH and may_hold_long_integer(b"".join(values)):
            return None
        if longest > SURELY_SMALL:
            for value in values:
                check_shape(value)
        return list(map(reader.strict.decode, values))
    except (Unusable, *DECODING_ERRORS):
        return None


def _read_each(
    inbox: Inbox,
    partition: Partition,
    records: list[Record],
    read: Callable[[bytes], Iterable[Message]],
    is_json: bool = True,
) -> None:
    piles = {each: inbox.pile_of(each) for each in (Request, Impression, Reward)}
    for whole in records:
        try:
            value = whole.value or b""
            is_one = not is_json or (value and value[0] == _OPENING_BRACE)
            parts = ((whole, value),) if is_one else unpack(whole)
        except Unusable as error:
            inbox.reject(error, whole, partition)
            continue
        for record, value in parts:
            try:
                for message in read(value):
                    pile = piles[type(message)]
                    pile.messages.append(message)
                    pile.records.append(record)
                    pile.partitions.append(partition)
            except Unusable as error:
                inbox.reject(error, record, partition)


def _longest(keys: Any) -> int:
    return max(map(len, filter(None, keys)), default=0)


def _check_envelope(_: Request, record: Record) -> None:
    """The selection carries these, and Kafka must never refuse a selection for its size."""
    if envelope_bytes(record) > limits.ENVELOPE_BYTES:
        raise Unusable("too_large", f"the key and headers exceed {limits.ENVELOPE_BYTES} bytes")
