"""Judges the brokers, the account and the topics."""

import shlex
from collections.abc import Iterator

from upperhand.config import Config
from upperhand.doctor.finding import Finding, kafka_command
from upperhand.doctor.topics import check_settings
from upperhand.streaming.inspection import KafkaFacts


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


def _operations(config: Config, topic: str) -> list[str]:
    return ["Read", "Write"] if topic in config.topics else ["Read"]


def _denied(config: Config, resource: str, name: str, operations: list[str]) -> Finding:
    account = shlex.quote(f"User:{config.kafka.sasl_username or 'ACCOUNT'}")
    options = "".join(f"--operation {operation} " for operation in operations)
    command = kafka_command(
        config, "acls", f"--add --allow-principal {account} {options}--{resource} {name}"
    )
    text = f"the account may not {' or '.join(operations).lower()} this {resource}"
    return Finding("problem", name, text, command)


def _missing(config: Config, facts: KafkaFacts) -> Iterator[Finding]:
    plan = facts.to_create
    for name, (partitions, settings) in plan.topics.items():
        if cause := facts.not_creatable.get(name):
            options = " ".join(f"--config {key}={value}" for key, value in settings.items())
            if plan.replicas > 0:
                options = f"--replication-factor {plan.replicas} {options}"
            command = kafka_command(
                config, "topics", f"--create --topic {name} --partitions {partitions} {options}"
            )
            yield Finding("problem", name, f"missing, and cannot be created: {cause}", command)
    if creatable := len(plan.topics) - len(facts.not_creatable):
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
            command = kafka_command(
                config, "topics", f"--alter --topic {name} --partitions {needed}"
            )
            yield Finding("problem", name, f"it needs {needed} partitions, as {other} has", command)
    if name not in facts.settings:
        remedy = _denied(config, "topic", name, ["DescribeConfigs"]).remedy
        yield Finding("warning", name, "the account may not see its settings", remedy)
    else:
        yield from check_settings(config, name, facts.settings[name], topic.replicas)
