"""Turns a batch of records into requests, impressions, rewards and rejections."""

from base64 import b64encode
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Generic, TypeVar

import msgspec

from upperhand import metrics
from upperhand.config import Config
from upperhand.inputs.checks import (
    DECODING_ERRORS,
    SURELY_SMALL,
    Unusable,
    check_shape,
    decode_one,
)
from upperhand.inputs.mapping import TopicMapping
from upperhand.messages import Impression, Rejected, Request, Reward
from upperhand.runtime import limits
from upperhand.streaming.runs import Partition, Record, Run

M = TypeVar("M", Request, Impression, Reward)

_value, _key, _headers = attrgetter("value"), attrgetter("key"), attrgetter("headers")
_PAYLOAD_BYTES = 256 * 1024


@dataclass(slots=True)
class Pile(Generic[M]):
    """Messages of one kind, and where each came from."""

    messages: list[M] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    partitions: list[Partition] = field(default_factory=list)

    def add(self, messages: list[M], records: list[Record], partition: Partition) -> None:
        self.messages += messages
        self.records += records
        self.partitions += [partition] * len(records)


@dataclass(slots=True)
class Inbox:
    requests: Pile[Request] = field(default_factory=Pile[Request])
    impressions: Pile[Impression] = field(default_factory=Pile[Impression])
    rewards: Pile[Reward] = field(default_factory=Pile[Reward])
    rejected: list[Rejected] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)

    def pile_of(self, kind: object) -> Pile[Any]:
        if kind is Request:
            return self.requests
        return self.impressions if kind is Impression else self.rewards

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
        for cause in self.causes:
            metrics.REJECTED.labels(cause).inc()


class Decoder:
    def __init__(self, config: Config) -> None:
        topics = config.topics
        kinds = {topics.requests: Request, topics.impressions: Impression, topics.rewards: Reward}
        self._own = {topic: msgspec.json.Decoder(kind) for topic, kind in kinds.items()}
        self._mapped = {
            topic: TopicMapping([source for source in config.inputs if source.topic == topic])
            for topic in {source.topic for source in config.inputs}
        }

    def decode(self, runs: Mapping[Partition, Run]) -> Inbox:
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
        decoder = self._own[partition.topic]
        pile, values = inbox.pile_of(decoder.type), list(map(_value, records))
        try:
            if max(map(len, values)) > SURELY_SMALL:
                for value in values:
                    check_shape(value)
            pile.add(list(map(decoder.decode, values)), records, partition)
        except (Unusable, *DECODING_ERRORS):
            for record in records:
                try:
                    pile.add([decode_one(decoder, record.value)], [record], partition)
                except Unusable as error:
                    inbox.reject(error, record, partition)

    def _read_mapped(self, inbox: Inbox, partition: Partition, records: list[Record]) -> None:
        read = self._mapped[partition.topic].read
        piles = {kind: inbox.pile_of(kind) for kind in (Request, Impression, Reward)}
        for record in records:
            try:
                for message in read(record.value):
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
    size = len(record.key or b"")
    for name, value in record.headers:
        size += 4 + len(name) + len(value or b"")
    if size > limits.ENVELOPE_BYTES:
        raise Unusable("too_large", f"the key and headers exceed {limits.ENVELOPE_BYTES} bytes")
