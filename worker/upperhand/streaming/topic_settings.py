"""The settings that Upperhand's topics are made with, and those that an existing one must have."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from upperhand.config import Config

HOUR, DAY = 3600, 86400
SAFE_REPLICAS = 3
COMPRESSION = "compression.type"
_WEEK = 7 * DAY
_LARGEST_BATCH = 1_000_000

Settings = dict[str, str]


@dataclass(frozen=True)
class Flaw:
    """A setting of an existing topic that puts data at risk, and the value that mends it."""

    key: str
    value: str
    text: str
    level: Literal["warning", "problem", "fatal"] = "warning"
    """The service does not start with a fatal flaw that it may not mend."""


def partition_counts(config: Config) -> dict[str, int]:
    topics = config.topics
    single = {topics.control: 1, topics.models: 1, topics.rejected: 1}
    return dict.fromkeys(topics, config.kafka.partitions) | single


def longest_window(config: Config) -> float:
    in_file = *config.experiments.values(), *config.templates.values()
    return max((experiment.window for experiment in in_file), default=0)


def replay_span(window: float) -> float:
    """The seconds of input that recovery may read again, given the longest window."""
    return 3 * window + DAY


def topic_settings(
    config: Config, name: str, replicas: int = 1, window: float | None = None
) -> Settings:
    """For a new topic. `window` is the longest one, in seconds; by default the file's."""
    topics = config.topics
    settings = {"unclean.leader.election.enable": "false"}
    if replicas >= SAFE_REPLICAS:
        settings["min.insync.replicas"] = "2"
    if name != topics.log:
        settings["message.timestamp.type"] = "LogAppendTime"
    if name in (topics.control, topics.log, topics.models):
        return settings | {
            "cleanup.policy": "compact",
            # A reader of the log or of a checkpoint must still find what is replaced meanwhile.
            "min.compaction.lag.ms": _milliseconds(HOUR),
            # This bounds how long a deleted record, such as an erased model, stays on the broker.
            "max.compaction.lag.ms": _milliseconds(DAY),
        }
    if name in config.input_topics:
        settings[COMPRESSION] = "zstd"  # Other people's producers may not compress.
    return settings | {
        "cleanup.policy": "delete",
        "retention.ms": _milliseconds(retention(config, name, window)),
        # Kafka deletes only whole segments, and by default a segment spans a week.
        "segment.ms": _milliseconds(DAY),
    }


def retention(config: Config, name: str, window: float | None = None) -> float:
    """The seconds for which a new topic keeps its records. Input outlasts a week's outage."""
    is_history = name in (config.topics.selections, config.topics.outcomes)
    usual = config.retention if is_history else min(config.retention, _WEEK)
    return max(usual, _least_retention(config, name, window))


def flaws(
    config: Config, name: str, found: Mapping[str, str], replicas: int, window: float | None = None
) -> Iterator[Flaw]:
    """Of one of Upperhand's own topics. No remedy shortens its retention."""
    wanted = topic_settings(config, name, replicas, window)
    found = wanted | dict(found)  # A broker that lacks a setting cannot have it wrong.

    def differs(key: str) -> bool:
        return key in wanted and found[key] != wanted[key]

    is_compacted = wanted["cleanup.policy"] == "compact"
    if differs(key := "cleanup.policy"):
        text = "it is compacted, which deletes messages that share a key"
        if is_compacted:
            text = "its records expire, but the latest for each key must stay"
        yield Flaw(key, wanted[key], text, "fatal")
    if int(found.get(key := "max.message.bytes", _LARGEST_BATCH)) < _LARGEST_BATCH:
        yield Flaw(key, "1048588", f"it takes batches of only {found[key]} bytes", "fatal")
    if differs(key := "message.timestamp.type"):
        text = "producers set its timestamps, so the service cannot go by the broker's time"
        yield Flaw(key, wanted[key], text)
    if differs(key := "unclean.leader.election.enable") and replicas > 1:
        text = "a replica that is behind may become its leader, and drop acknowledged records"
        yield Flaw(key, wanted[key], text, "problem")
    if (key := "min.insync.replicas") in wanted and int(found[key]) < int(wanted[key]):
        text = f"one of its {replicas} replicas alone may acknowledge a record, and then lose it"
        yield Flaw(key, wanted[key], text, "problem")

    if is_compacted:
        yield from _compaction_flaws(found, wanted)
    elif (kept := kept_for(found)) < (least := _least_retention(config, name, window)):
        text = f"it keeps messages for {describe_span(kept)}, but needs {describe_span(least)}"
        yield Flaw("retention.ms", wanted["retention.ms"], text, "problem")


def _compaction_flaws(found: Mapping[str, str], wanted: Settings) -> Iterator[Flaw]:
    longest = int(found[key := "max.compaction.lag.ms"])
    if longest > int(wanted[key]):
        text = "deleted records, an erased user's too, may stay on the brokers for long"
        yield Flaw(key, wanted[key], text)
    # Kafka refuses a least lag that is above the longest.
    least = min(int(wanted[key := "min.compaction.lag.ms"]), longest)
    if not least <= int(found[key]) <= int(wanted["max.compaction.lag.ms"]):
        text = "records may be compacted while they are being read, or not within a day"
        yield Flaw(key, str(least), text)


def _least_retention(config: Config, name: str, window: float | None) -> float:
    replayed = replay_span(longest_window(config) if window is None else window)
    return {
        config.topics.selections: max(replayed, config.retention),
        config.topics.outcomes: min(replayed, config.retention),
        config.topics.rejected: 0,
    }.get(name, replayed)


def kept_for(settings: Mapping[str, str]) -> float:
    """A topic's retention in seconds."""
    milliseconds = int(settings.get("retention.ms", -1))
    return math.inf if milliseconds < 0 else milliseconds / 1000


def describe_span(seconds: float) -> str:
    if math.isinf(seconds):
        return "ever"
    units = {"d": DAY, "h": HOUR, "m": 60}
    return next(
        (f"{seconds / n:.3g}{u}" for u, n in units.items() if seconds >= n), f"{seconds:g}s"
    )


def _milliseconds(seconds: float) -> str:
    return str(min(math.ceil(seconds * 1000), 2**63 - 1))
