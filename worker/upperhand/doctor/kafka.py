"""Judges the brokers, the account and the topics."""

import math
import shlex
from collections.abc import Iterator

from upperhand.config import Config
from upperhand.doctor.finding import Finding
from upperhand.streaming.inspection import KafkaFacts
from upperhand.streaming.topics import topic_settings

_DAY = 86400
_LARGEST_BATCH = 1_000_000


def check_kafka(config: Config, facts: KafkaFacts) -> Iterator[Finding]:
    for address, cause in facts.brokers.items():
        if cause:
            text = f"the cluster sends clients to {address}: {cause}"
            remedy = "Mend that broker's advertised.listeners, or open the way to it."
            yield Finding("problem", "Kafka", text, remedy)
    if any(facts.brokers.values()):
        return
    protocol = config.kafka.security_protocol
    yield Finding("ok", "Kafka", f"{', '.join(facts.brokers)} over {protocol}")
    if protocol == "SASL_PLAINTEXT" and config.kafka.sasl_mechanism == "PLAIN":
        text = "the password crosses the network unencrypted"
        yield Finding("warning", "Kafka", text, "Use security_protocol SASL_SSL.")

    for group in facts.denied_groups:
        yield _denied(config, "group", group, ["Read"])
    for name in facts.hidden_topics:
        yield _denied(config, "topic", name, _operations(config, name))
    yield from _missing(config, facts)
    for name, topic in facts.topics.items():
        sound = f"partitions: {topic.partitions}, replicas: {topic.replicas}"
        yield from list(_check_topic(config, facts, name)) or [Finding("ok", name, sound)]


def _tool(config: Config, name: str, options: str) -> str:
    return f"kafka-{name}.sh --bootstrap-server {config.kafka.brokers[0]} {options}"


def _operations(config: Config, topic: str) -> list[str]:
    return ["Read", "Write"] if topic in config.topics else ["Read"]


def _denied(config: Config, kind: str, name: str, operations: list[str]) -> Finding:
    account = shlex.quote(f"User:{config.kafka.sasl_username or 'ACCOUNT'}")
    options = "".join(f"--operation {operation} " for operation in operations)
    command = _tool(config, "acls", f"--add --allow-principal {account} {options}--{kind} {name}")
    text = f"the account may not {' or '.join(operations).lower()} this {kind}"
    return Finding("problem", name, text, command)


def _missing(config: Config, facts: KafkaFacts) -> Iterator[Finding]:
    for name, partitions in facts.to_create.items():
        if cause := facts.not_creatable.get(name):
            settings = topic_settings(config)[name].items()
            options = " ".join(f"--config {key}={value}" for key, value in settings)
            command = _tool(
                config, "topics", f"--create --topic {name} --partitions {partitions} {options}"
            )
            yield Finding("problem", name, f"missing, and cannot be created: {cause}", command)
    if creatable := len(facts.to_create) - len(facts.not_creatable):
        yield Finding(
            "ok", "topics", f"`upperhand run` will create the {creatable} that are missing"
        )
    for index, source in enumerate(config.inputs):
        if source.topic not in facts.topics and source.topic not in facts.hidden_topics:
            remedy = f"Create it, or mend inputs.{index}.topic."
            yield Finding("problem", source.topic, "Kafka has no such topic", remedy)


def _check_topic(config: Config, facts: KafkaFacts, name: str) -> Iterator[Finding]:
    topic, own = facts.topics[name], config.topics
    if denied := sorted(topic.denied.intersection(_operations(config, name))):
        yield _denied(config, "topic", name, denied)
    if topic.replicas == 1 and len(facts.brokers) > 1:
        text = "it has one replica, so losing a broker loses its data"
        yield Finding("warning", name, text, "Add replicas with kafka-reassign-partitions.sh.")
    if name in (own.outcomes, own.log):
        other = own.log if name == own.outcomes else own.outcomes
        if topic.partitions < (needed := facts.topics.get(other, topic).partitions):
            command = _tool(config, "topics", f"--alter --topic {name} --partitions {needed}")
            yield Finding("problem", name, f"it needs {needed} partitions, as {other} has", command)
    if topic.settings is None:
        remedy = _denied(config, "topic", name, ["DescribeConfigs"]).remedy
        yield Finding("warning", name, "the account may not see its settings", remedy)
    else:
        yield from _check_settings(config, name, topic.settings)


def _check_settings(config: Config, name: str, found: dict[str, str]) -> Iterator[Finding]:
    is_own = name in config.topics
    wanted = topic_settings(config)[name if is_own else config.topics.requests]

    def mend(key: str, value: object = None) -> str:
        setting = f"{key}={value or wanted[key]}"
        return _tool(config, "configs", f"--alter --topic {name} --add-config {setting}")

    def differs(key: str) -> bool:
        return key in wanted and found.get(key, wanted[key]) != wanted[key]

    if differs("cleanup.policy"):
        if wanted["cleanup.policy"] == "compact":
            text = "its records expire, but the latest for each key must stay"
        else:
            text = "it is compacted, which deletes messages that share a key"
        yield Finding("problem" if is_own else "warning", name, text, mend("cleanup.policy"))
    if is_own and int(found.get("max.message.bytes", _LARGEST_BATCH)) < _LARGEST_BATCH:
        text = f"it takes batches of only {found['max.message.bytes']} bytes"
        yield Finding("problem", name, text, mend("max.message.bytes", 1048588))
    if wanted["cleanup.policy"] == "compact":
        lag = "max.compaction.lag.ms"
        if int(found.get(lag, 0)) > int(wanted[lag]):
            text = "deleted records, an erased user's too, may stay on the brokers for long"
            yield Finding("warning", name, text, mend(lag))
        return

    if differs("message.timestamp.type") and name in config.input_topics:
        text = "producers set its timestamps, so their clocks decide what falls inside a window"
        yield Finding("warning", name, text, mend("message.timestamp.type"))
    kept = int(found.get("retention.ms", wanted["retention.ms"])) / 1000
    kept = math.inf if kept < 0 else kept
    window = max((experiment.window for experiment in config.experiments.values()), default=0)
    keeps = f"it keeps messages for {_span(kept)}"
    if kept < window and name != config.topics.rejected:
        text = f"{keeps}, less than a window of {_span(window)}"
        yield Finding("problem", name, text, mend("retention.ms", _enough(config, window)))
    elif kept < min(window + _DAY, config.retention) and name != config.topics.rejected:
        text = f"{keeps}, so an outage of a day would lose some"
        yield Finding("warning", name, text, mend("retention.ms"))
    elif is_own and kept > config.retention:
        text = f"{keeps}, users' ids too, though retention is {_span(config.retention)}"
        yield Finding("warning", name, text, mend("retention.ms"))


def _enough(config: Config, window: float) -> int:
    return int(1000 * max(config.retention, window + _DAY))


def _span(seconds: float) -> str:
    if math.isinf(seconds):
        return "ever"
    units = {"d": _DAY, "h": 3600, "m": 60}
    return next(
        (f"{seconds / n:.3g}{u}" for u, n in units.items() if seconds >= n), f"{seconds:g}s"
    )
