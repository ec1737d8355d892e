"""Reads recent input as the selector would, and says what would become of it."""

from collections import Counter
from collections.abc import Container, Iterator
from contextlib import suppress

import msgspec

from upperhand.config import Config, Input
from upperhand.doctor.finding import Finding
from upperhand.doctor.registry import REMEDY
from upperhand.inputs.checks import Unusable, decode_one, known
from upperhand.inputs.decoding import Decoder, Inbox
from upperhand.inputs.features import read_features
from upperhand.inputs.paths import dig
from upperhand.inputs.records import unpack
from upperhand.ledger.admission import GIVEN_HEADER
from upperhand.messages import Message
from upperhand.runtime.errors import Unreachable
from upperhand.streaming.reader import Reader
from upperhand.streaming.runs import Partition, Record, Run

_SAMPLE = 2000
_DOCUMENT = msgspec.json.Decoder()

Sample = dict[Partition, Run]


async def check_inputs(config: Config, readable: Container[str]) -> list[Finding]:
    async with Reader(config) as reader:
        topics = [topic for topic in config.input_topics if topic in readable]
        samples = {topic: await _recent(reader, topic) for topic in topics}
    findings: list[Finding] = []
    for topic, sample in samples.items():
        if sample and topic in config.topics:
            inbox = _read(config, Decoder(config), sample)
            findings.append(_outcome(topic, inbox, "Mend the producer."))
    for index, source in enumerate(config.inputs):
        if source.topic in samples:
            alone = config.model_copy(update={"inputs": [source]})
            key, decoder, sample = f"inputs.{index}", Decoder(alone), samples[source.topic]
            try:
                await decoder.fetch_schemas(sample)
            except Unreachable as error:
                findings.append(Finding("problem", key, f"it is held back: {error}", REMEDY))
            else:
                findings += _check_mapping(alone, key, decoder, sample)
    return findings


async def _recent(reader: Reader, topic: str) -> Sample:
    partitions = await reader.partitions([topic])
    first, end = await reader.start_offsets(partitions), await reader.end_offsets(partitions)
    each = -(-_SAMPLE // len(partitions))
    start = {partition: max(first[partition], end[partition] - each) for partition in partitions}
    sample: Sample = {}
    async for partition, records in reader.scan(start, end):
        sample.setdefault(partition, Run(start[partition], end[partition], [])).records += records
    return sample


def _records(sample: Sample) -> list[Record]:
    return [record for run in sample.values() for record in run.records]


def _messages(inbox: Inbox) -> list[Message]:
    return [*inbox.requests.messages, *inbox.impressions.messages, *inbox.rewards.messages]


def _read(config: Config, decoder: Decoder, sample: Sample) -> Inbox:
    def check(message: Message, record: Record) -> None:
        name = str(message.experiment)
        template = None if name in config.experiments else config.template_for(name)
        experiment = template or known(config.experiments, message.experiment)
        read_features(message, experiment, GIVEN_HEADER in record.headers)

    inbox = decoder.decode(sample)
    inbox.sift(inbox.requests, check)
    inbox.sift(inbox.impressions, check)
    inbox.sift(inbox.rewards, check)
    return inbox


def _outcome(subject: str, inbox: Inbox, remedy: str) -> Finding:
    usable = _messages(inbox)
    if not usable and not inbox.rejected:
        return Finding("ok", subject, "its recent records hold no messages")
    if not inbox.rejected:
        example = msgspec.json.encode(usable[-1]).decode()[:200]
        return Finding(
            "ok", subject, f"recent messages are usable ({len(usable):,}), such as {example}"
        )
    [(reason, _)] = Counter(rejected.reason for rejected in inbox.rejected).most_common(1)
    share = f"{len(inbox.rejected):,} of {len(inbox.rejected) + len(usable):,}"
    text = f"{share} recent messages are rejected, most often: {reason}"
    return Finding("warning" if usable else "problem", subject, text, remedy)


def _check_mapping(config: Config, key: str, decoder: Decoder, sample: Sample) -> Iterator[Finding]:
    [source] = config.inputs
    if not sample:
        text = f"{source.topic} is empty, so the mapping is untried"
        yield Finding("warning", key, text, "Run this again once it has messages.")
        return
    inbox = _read(config, decoder, sample)
    if usable := _messages(inbox):
        for field, paths in source.fields.items():
            if all(_value_of(field, message) is None for message in usable):
                path = " or ".join(paths)
                text = f"no recent {source.kind} has {path}, so its {field} would be missing"
                yield Finding("warning", key, text, f"Check {key}.fields.{field}.")
    if usable or inbox.rejected:
        yield _outcome(key, inbox, f"Check {key}.fields and {key}.experiment.")
    else:
        records = _records(sample)
        paths = [*source.where, *source.having]
        events = list(_events(source, decoder, records))
        seen = "; ".join(f"{path} is {_values_at(path, events)}" for path in paths)
        text = f"no recent message matches ({len(records):,} read): {seen}"
        yield Finding("warning", key, text, f"Check {key}.where, unless such events are rare.")


def _value_of(field: str, message: Message) -> object:
    name, _, key = field.partition(".")
    value = getattr(message, name)
    return (value or {}).get(key) if key else value


def _events(source: Input, decoder: Decoder, records: list[Record]) -> Iterator[object]:
    for record in records:
        with suppress(Unusable):
            if source.format == "json":
                yield from (decode_one(_DOCUMENT, event) for _, event in unpack(record))
            else:
                yield decode_one(_DOCUMENT, decoder.as_json(source.topic, record.value or b""))


def _values_at(path: str, events: list[object]) -> str:
    """The most common ones, as JSON, so that "1" and 1 can be told apart."""
    counts = Counter(
        "absent" if value is None else msgspec.json.encode(value).decode()[:40]
        for value in map(dig(path), events)
    )
    return " or ".join(value for value, _ in counts.most_common(5))
