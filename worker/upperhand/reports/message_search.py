"""Finds the selections and the input messages that name one id."""

import re
from base64 import b64decode
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from upperhand.config import Config
from upperhand.inputs.checks import DECODING_ERRORS, Unusable
from upperhand.inputs.decoding import Decoder, Pile
from upperhand.inputs.paths import dig
from upperhand.inputs.records import without_prefix
from upperhand.messages import Rejected, Selection, to_time
from upperhand.streaming.reader import Reader
from upperhand.streaming.runs import Partition, Record, Run

Period = tuple[int | None, int | None]


class FoundMessage(msgspec.Struct, omit_defaults=True):
    """A message that names the decision. `time` is when it reached Kafka."""

    time: datetime
    kind: str
    topic: str
    partition: int
    offset: int
    message: dict[str, Any]
    late: bool = False
    rejected: str | None = None


class MessageSearch:
    """Scans the topics within a period."""

    def __init__(self, config: Config, reader: Reader, experiment: str, id_: str) -> None:
        self._config, self._reader, self._names = config, reader, (experiment, id_)
        # Looking for the part of the id that no JSON writer escapes saves decoding the rest.
        self._needle = max(re.findall(r"[\w.-]+", id_, re.ASCII), key=len, default="").encode()

    async def selections(self, period: Period) -> list[Selection]:
        """Oldest first."""
        found = []
        async for _, records in self._scan([self._config.topics.selections], period, self._needle):
            for record in records:
                with suppress(*DECODING_ERRORS):
                    selection = msgspec.json.decode(record.value or b"", type=Selection)
                    if self._is_ours(selection) and selection.time.tzinfo:
                        found.append(selection)
        return sorted(found, key=lambda selection: (selection.time, bool(selection.reason)))

    async def messages(self, period: Period) -> list[FoundMessage]:
        """Oldest first, with those that were rejected."""
        found: list[FoundMessage] = []
        decoder = Decoder(self._config)
        async for partition, records in self._scan(self._config.input_topics, period, self._needle):
            await decoder.fetch_schemas(runs := {partition: Run(0, 0, records)})
            inbox = decoder.decode(runs)
            pile: Pile[Any]
            for pile in inbox.requests, inbox.impressions, inbox.rewards:
                for message, record in zip(pile.messages, pile.records, strict=True):
                    if self._is_ours(message):
                        time, kind = to_time(record.timestamp), type(message).__name__.lower()
                        fields = msgspec.to_builtins(message)
                        found.append(FoundMessage(time, kind, *partition, record.offset, fields))

        by_place = {(one.topic, one.partition, one.offset): one for one in found}
        async for _, records in self._scan([self._config.topics.rejected], period, b""):
            for record in records:
                with suppress(Unusable, *DECODING_ERRORS):
                    rejected = msgspec.json.decode(record.value or b"", type=Rejected)
                    place = rejected.topic, rejected.partition, rejected.offset
                    if place not in by_place and self._names_us(rejected, decoder):
                        by_place[place] = FoundMessage(
                            to_time(record.timestamp), "message", *place, {}
                        )
                        found.append(by_place[place])
                    if place in by_place:
                        by_place[place].rejected = rejected.reason
        return sorted(found, key=lambda one: (one.time, one.offset))

    def _is_ours(self, message: Any) -> bool:
        return (str(message.experiment), str(message.id)) == self._names

    def _names_us(self, rejected: Rejected, decoder: Decoder) -> bool:
        """By the paths of any input of its topic, or else by our own fields."""
        text = decoder.as_json(rejected.topic, b64decode(rejected.payload_base64))
        document = msgspec.json.decode(without_prefix(text))
        inputs = [
            (s.experiment, s.fields) for s in self._config.inputs if s.topic == rejected.topic
        ]
        for fixed, paths in inputs or [(None, {})]:
            experiments, ids = (
                [str(dig(path)(document)) for path in paths.get(name, [name])]
                for name in ("experiment", "id")
            )
            if self._names[0] in ([fixed] if fixed else experiments) and self._names[1] in ids:
                return True
        return False

    async def _scan(
        self, topics: Iterable[str], period: Period, needle: bytes
    ) -> AsyncIterator[tuple[Partition, list[Record]]]:
        reader, (since, until) = self._reader, period
        if not (partitions := await reader.partitions(topics)):
            return
        binary = {source.topic for source in self._config.inputs if source.needs_registry}
        start = await reader.offsets_at(partitions, since or 0)
        end = None if until is None else await reader.offsets_at(partitions, until)
        async for partition, records in reader.scan(start, end):
            # Avro and Protobuf do not write a number as its digits.
            own = b"" if partition.topic in binary else needle
            if found := [record for record in records if own in (record.value or b"")]:
                yield partition, found
