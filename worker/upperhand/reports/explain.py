"""One decision's story, from Redis while it is open and from Kafka's topics."""

import re
from base64 import b64decode
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal

import msgspec

from upperhand.config import Config
from upperhand.inputs.checks import DECODING_ERRORS
from upperhand.inputs.decoding import Decoder, Pile
from upperhand.log import outcomes_of, read_log, read_omissions
from upperhand.messages import Outcome, Rejected, Selection, check_name, to_milliseconds, to_time
from upperhand.reports.status import mirror_if_any
from upperhand.runtime.clock import milliseconds
from upperhand.runtime.errors import BadInput, Unreachable
from upperhand.runtime.user_keys import user_keys
from upperhand.store.connection import Store
from upperhand.store.ledger import read_open
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.reader import Reader
from upperhand.streaming.runs import Partition, Record, Run

# How far beyond a decision's window its messages are looked for.
MARGIN = 10 * 60_000

Period = tuple[int | None, int | None]
State = Literal["open", "closed", "never shown", "not recorded", "no decision"]


class Event(msgspec.Struct, omit_defaults=True):
    """A message that names the decision. `time` is when it reached Kafka."""

    time: datetime
    kind: str
    topic: str
    partition: int
    offset: int
    message: dict[str, Any]
    late: bool = False
    rejected: str | None = None


class Story(msgspec.Struct):
    experiment: str
    id: str
    state: State = "no decision"
    opened: datetime | None = None
    closes: datetime | None = None
    selection: Selection | None = None
    outcome: Outcome | None = None
    events: list[Event] = []
    earlier_outcomes: int = 0
    """Of decisions that had the same id before."""


async def explain(config: Config, name: str, id_: str, period: Period = (None, None)) -> Story:
    """The latest decision with this id in the period."""
    window = round(config.experiment(name).window * 1000)
    check_name(id_, "an id")
    story = Story(name, id_)
    with suppress(Unreachable):  # Kafka alone tells nearly all.
        await _look_in_redis(config, story, period)
    if not story.opened:
        await _look_in_log(config, story, period)

    async with Reader(config) as reader:
        search = _Search(config, reader, name, id_)
        if not story.selection and not (story.outcome and story.outcome.imported):
            story.selection = await search.selection(_around(story.opened, window, period))
        if story.selection and not story.opened:
            story.opened, story.state = story.selection.time, "never shown"
            if story.selection.reason:
                story.state = "not recorded"
            elif milliseconds() < to_milliseconds(story.opened) + window:
                story.state = "open"
        if not (story.outcome and story.outcome.imported):
            story.events = await search.events(_around(story.opened, window, period))
            if story.opened and story.state != "not recorded":
                story.closes = story.closes or to_time(to_milliseconds(story.opened) + window)
    if not story.opened and not story.events:
        raise BadInput(f"no message of {name!r} that Kafka still holds has the id {id_!r}")
    for event in story.events:
        event.late = story.closes is not None and event.time > story.closes
    await _hide_erased_users(config, story)
    return story


def _within(time: int, period: Period) -> bool:
    since, until = period
    return (since is None or since <= time) and (until is None or time < until)


def _around(opened: datetime | None, window: int, period: Period) -> Period:
    if opened is None:
        return period
    since, until = period
    time = to_milliseconds(opened)
    return since or time - window - MARGIN, until or time + window + MARGIN


async def _look_in_redis(config: Config, story: Story, period: Period) -> None:
    async with Store(config) as store:
        with store.reaching():
            mirror = await mirror_if_any(store)
            if not mirror or not (roster := mirror.rosters.get(story.experiment)):
                return
            if not (record := await read_open(mirror, roster.number, story.id)):
                return
    openers = (event.time for event in record.events or () if event.named > 0)
    opened = record.opened if record.arm else min(openers, default=None)
    if opened is not None and _within(opened, period):
        story.state, story.opened = "open", to_time(opened)
        story.closes = to_time(opened + record.window)


async def _look_in_log(config: Config, story: Story, period: Period) -> None:
    log = await read_log(KafkaClients(config), story.experiment, only_id=story.id)
    outcomes = outcomes_of(story.experiment, log.sort_by("time"))
    if outcomes := [found for found in outcomes if _within(to_milliseconds(found.time), period)]:
        story.state, story.outcome, story.opened = "closed", outcomes[-1], outcomes[-1].time
        story.earlier_outcomes = len(outcomes) - 1


async def _hide_erased_users(config: Config, story: Story) -> None:
    erased = (await read_omissions(KafkaClients(config))).erased
    if story.selection and user_keys([story.selection.user])[0] in erased:
        story.selection.user = None
    for event in story.events:
        if "user" in event.message and user_keys([str(event.message["user"])])[0] in erased:
            del event.message["user"]


class _Search:
    def __init__(self, config: Config, reader: Reader, experiment: str, id_: str) -> None:
        self._config, self._reader, self._names = config, reader, (experiment, id_)
        # Looking for the part of the id that no JSON writer escapes saves decoding the rest.
        self._needle = max(re.findall(r"[\w.-]+", id_, re.ASCII), key=len, default="").encode()

    async def selection(self, period: Period) -> Selection | None:
        found = []
        async for _, records in self._scan([self._config.topics.selections], period, self._needle):
            for record in records:
                with suppress(*DECODING_ERRORS):
                    selection = msgspec.json.decode(record.value or b"", type=Selection)
                    if self._is_ours(selection) and selection.time.tzinfo:
                        found.append(selection)
        return max(
            found, key=lambda selection: (not selection.reason, selection.time), default=None
        )

    async def events(self, period: Period) -> list[Event]:
        events: dict[tuple[str, int, int], Event] = {}
        decoder = Decoder(self._config)
        async for partition, records in self._scan(self._config.input_topics, period, self._needle):
            inbox = decoder.decode({partition: Run(0, 0, records)})
            pile: Pile[Any]
            for pile in inbox.requests, inbox.impressions, inbox.rewards:
                for message, record in zip(pile.messages, pile.records, strict=True):
                    if self._is_ours(message):
                        place, kind = (*partition, record.offset), type(message).__name__.lower()
                        fields = msgspec.to_builtins(message)
                        events[place] = Event(to_time(record.timestamp), kind, *place, fields)

        async for _, records in self._scan([self._config.topics.rejected], period, b""):
            for record in records:
                with suppress(*DECODING_ERRORS):
                    rejected = msgspec.json.decode(record.value or b"", type=Rejected)
                    place = rejected.topic, rejected.partition, rejected.offset
                    if place not in events and self._names_us(b64decode(rejected.payload_base64)):
                        events[place] = Event(to_time(record.timestamp), "message", *place, {})
                    if place in events:
                        events[place].rejected = rejected.reason
        return sorted(events.values(), key=lambda event: (event.time, event.offset))

    def _is_ours(self, message: Any) -> bool:
        return (str(message.experiment), str(message.id)) == self._names

    def _names_us(self, payload: bytes) -> bool:
        fields = msgspec.json.decode(payload, type=dict[str, Any])
        return (str(fields.get("experiment")), str(fields.get("id"))) == self._names

    async def _scan(
        self, topics: Iterable[str], period: Period, needle: bytes
    ) -> AsyncIterator[tuple[Partition, list[Record]]]:
        reader, (since, until) = self._reader, period
        if not (partitions := await reader.partitions(topics)):
            return
        start = await reader.offsets_at(partitions, since or 0)
        end = None if until is None else await reader.offsets_at(partitions, until)
        async for partition, records in reader.scan(start, end):
            if found := [record for record in records if needle in (record.value or b"")]:
                yield partition, found
