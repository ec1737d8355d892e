"""Reads recent input as the selector would, and says what would become of it."""

from collections import Counter
from collections.abc import Container, Iterator
from contextlib import suppress

import msgspec

from upperhand.config import Config, Input
from upperhand.doctor.finding import Finding
from upperhand.inputs.checks import Unusable, decode_one, known, reward_value
from upperhand.inputs.decoding import Decoder, Inbox
from upperhand.inputs.paths import dig
from upperhand.inputs.records import unpack
from upperhand.messages import Message, Reward
from upperhand.streaming.reader import Reader
from upperhand.streaming.runs import Partition, Record, Run

_SAMPLE = 2000
_DOCUMENT = msgspec.json.Decoder(dict[str, object])

Sample = dict[Partition, Run]


async def check_inputs(config: Config, readable: Container[str]) -> list[Finding]:
    async with Reader(config) as reader:
        topics = [topic for topic in config.input_topics if topic in readable]
        samples = {topic: await _recent(reader, topic) for topic in topics}
    findings: list[Finding] = []
    for topic, sample in samples.items():
        if sample and topic in config.topics:
            findings.append(_outcome(topic, _read(config, sample), "Mend the producer."))
    for index, source in enumerate(config.inputs):
        if source.topic in samples:
            alone = config.model_copy(update={"inputs": [source]})
            findings += _check_mapping(alone, f"inputs.{index}", source, samples[source.topic])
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


def _read(config: Config, sample: Sample) -> Inbox:
    def check(message: Message, _: Record) -> None:
        experiment = known(config.experiments, message.experiment)
        if isinstance(message, Reward):
            reward_value(message, experiment)

    inbox = Decoder(config).decode(sample)
    inbox.sift(inbox.requests, check)
    inbox.sift(inbox.impressions, check)
    inbox.sift(inbox.rewards, check)
    return inbox


def _outcome(subject: str, inbox: Inbox, remedy: str) -> Finding:
    usable = _messages(inbox)
    if not inbox.rejected:
        example = msgspec.json.encode(usable[-1]).decode()[:200]
        return Finding(
            "ok", subject, f"recent messages are usable ({len(usable):,}), such as {example}"
        )
    [(reason, _)] = Counter(rejected.reason for rejected in inbox.rejected).most_common(1)
    share = f"{len(inbox.rejected):,} of {len(inbox.rejected) + len(usable):,}"
    text = f"{share} recent messages are rejected, most often: {reason}"
    return Finding("warning" if usable else "problem", subject, text, remedy)


def _check_mapping(config: Config, key: str, source: Input, sample: Sample) -> Iterator[Finding]:
    if not sample:
        text = f"{source.topic} is empty, so the mapping is untried"
        yield Finding("warning", key, text, "Run this again once it has messages.")
        return
    inbox = _read(config, sample)
    if usable := _messages(inbox):
        for field, path in source.fields.items():
            if all(getattr(message, field) is None for message in usable):
                text = f"no recent {source.kind} has {path}, so its {field} would be missing"
                yield Finding("warning", key, text, f"Check {key}.fields.{field}.")
    if usable or inbox.rejected:
        yield _outcome(key, inbox, f"Check {key}.fields and {key}.experiment.")
    else:
        records = _records(sample)
        seen = "; ".join(f"{path} is {_values_at(path, records)}" for path in source.where)
        text = f"no recent message matches ({len(records):,} read): {seen}"
        yield Finding("warning", key, text, f"Check {key}.where, unless such events are rare.")


def _values_at(path: str, records: list[Record]) -> str:
    """The most common ones, as JSON, so that "1" and 1 can be told apart."""
    find, counts = dig(path), Counter[str]()
    for record in records:
        with suppress(Unusable):
            for _, event in unpack(record):
                value = find(decode_one(_DOCUMENT, event))
                shown = "absent" if value is None else msgspec.json.encode(value).decode()[:40]
                counts[shown] += 1
    return " or ".join(value for value, _ in counts.most_common(5))
