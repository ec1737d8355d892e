"""Judges the settings of topics. Only for Upperhand's own does a remedy ever delete anything."""

from collections.abc import Iterator, Mapping

from upperhand.config import Config
from upperhand.doctor.finding import Finding, kafka_command
from upperhand.streaming.topic_settings import (
    SAFE_REPLICAS,
    describe_span,
    flaws,
    kept_for,
    longest_window,
    replay_span,
    retention,
)


def check_settings(
    config: Config, name: str, found: Mapping[str, str], replicas: int
) -> Iterator[Finding]:
    check = _check_own if name in config.topics else _check_mapped
    yield from check(config, name, found, replicas)
    is_capped = int(found.get("retention.bytes", -1)) >= 0 and name != config.topics.rejected
    if is_capped and "delete" in found.get("cleanup.policy", ""):
        text = (
            f"past {found['retention.bytes']} bytes, a partition loses messages before their time"
        )
        yield Finding("warning", name, text, _set(config, name, "retention.bytes", -1))


def _set(config: Config, name: str, key: str, value: object) -> str:
    return kafka_command(config, "configs", f"--alter --topic {name} --add-config {key}={value}")


def _check_own(
    config: Config, name: str, found: Mapping[str, str], replicas: int
) -> Iterator[Finding]:
    for flaw in flaws(config, name, found, replicas):
        remedy = _set(config, name, flaw.key, flaw.value)
        yield Finding("warning" if flaw.level == "warning" else "problem", name, flaw.text, remedy)
    topics = config.topics
    kept, needed = kept_for(found), retention(config, name)
    expires = name not in (topics.control, topics.log, topics.models)
    if expires and "retention.ms" in found and kept > max(needed, config.retention) + 1:
        text = f"it keeps messages for {describe_span(kept)}, users' ids too"
        text += f", though retention is {describe_span(config.retention)}"
        yield Finding("warning", name, text, _set(config, name, "retention.ms", int(needed * 1000)))


def _check_mapped(
    config: Config, name: str, found: Mapping[str, str], replicas: int
) -> Iterator[Finding]:
    """Each remedy makes the topic keep more, since others rely on what it holds."""
    policy, window = found.get("cleanup.policy", "delete"), longest_window(config)
    needed = replay_span(window)
    span, enough = describe_span(needed), int(needed * 1000)
    if "compact" in policy and int(found.get("min.compaction.lag.ms", 0)) < enough:
        text = f"it is compacted, so messages that share a key may go before the {span} needed"
        remedy = _set(config, name, "min.compaction.lag.ms", enough)
        if int(found.get("max.compaction.lag.ms", enough)) < enough:
            remedy = "Give each event a key of its own, or map a topic that is not compacted."
        yield Finding("warning", name, text, remedy)
    if "delete" in policy and (kept := kept_for(found)) < enough / 1000:
        text = f"it keeps messages for {describe_span(kept)}, but recovery may need {span}"
        remedy = _set(config, name, "retention.ms", enough)
        yield Finding("problem" if kept < window else "warning", name, text, remedy)
    is_unclean = replicas > 1 and found.get("unclean.leader.election.enable") == "true"
    if is_unclean or (replicas >= SAFE_REPLICAS and found.get("min.insync.replicas") == "1"):
        text = "a change of leader may drop messages that it has acknowledged"
        remedy = "Ask its owner for min.insync.replicas=2 and unclean.leader.election.enable=false."
        yield Finding("warning", name, text, remedy)
