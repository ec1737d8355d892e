"""What the brokers say of themselves, of the topics, and of this account. It changes nothing."""

import asyncio
from dataclasses import dataclass, field

from aiokafka.errors import GroupAuthorizationFailedError, GroupCoordinatorNotAvailableError

from upperhand.config import Config
from upperhand.streaming.admin import admin_client
from upperhand.streaming.connection import refusal
from upperhand.streaming.metadata import TopicMetadata
from upperhand.streaming.topics import Plan, create_topics, plan_topics


@dataclass
class KafkaFacts:
    """What `doctor` judges the cluster by."""

    brokers: dict[str, str | None]
    """Each address that the cluster advertises, and why it refuses us, if it does."""
    topics: dict[str, TopicMetadata] = field(default_factory=dict)
    settings: dict[str, dict[str, str]] = field(default_factory=dict)
    """Of the topics whose settings the account may see."""
    hidden_topics: list[str] = field(default_factory=list)
    """The account may not even learn whether these exist."""
    to_create: Plan = field(default_factory=lambda: Plan({}))
    not_creatable: dict[str, str] = field(default_factory=dict)
    denied_groups: list[str] = field(default_factory=list)
    selector_runs: bool = False


async def inspect_kafka(config: Config) -> KafkaFacts:
    """Of a cluster with a broker that refuses us, only `brokers` is filled in."""
    async with admin_client(config) as admin:
        advertised = {f"{host}:{port}": (host, port) for host, port in admin.brokers().values()}
        causes = await asyncio.gather(*(refusal(config.kafka, *at) for at in advertised.values()))
        facts = KafkaFacts(dict(zip(advertised, causes, strict=True)))
        if any(causes):
            return facts

        names = list(dict.fromkeys([*config.topics, *config.input_topics]))
        found = await admin.metadata(names)
        facts.topics = {name: found[name] for name in names if found[name].partitions}
        facts.settings = await admin.settings(facts.topics)
        facts.hidden_topics = [name for name in names if found[name].hidden]
        plan = await plan_topics(admin, config, found)
        visible = {name: topic for name, topic in plan.topics.items() if not found[name].hidden}
        facts.to_create = Plan(visible, plan.replicas)
        facts.not_creatable = await create_topics(admin, facts.to_create, validate_only=True)
        for role in "selector", "trainer":
            try:
                [answer] = await admin.describe_consumer_groups([f"{config.prefix}.{role}"])
                [group] = answer.to_object()["groups"]
                facts.selector_runs |= role == "selector" and bool(group["members"])
            except GroupAuthorizationFailedError:
                facts.denied_groups.append(f"{config.prefix}.{role}")
            except GroupCoordinatorNotAvailableError:
                pass  # A new cluster has no coordinator until it is first asked for one.
        return facts
