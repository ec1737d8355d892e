"""The input: one seeded stream of decisions, so that a shorter input is a prefix of a longer."""

import random
import uuid
from collections import deque
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import msgspec

CLICK_RATE = 0.05
# Decisions that the producer sends at once. Impressions follow a step later, rewards two.
STEP = 1000
MAPPED_TOPIC = "site"
KINDS = ("request", "impression", "reward")

encode = msgspec.json.encode


class Decision(NamedTuple):
    experiment: str
    id: str | int
    user: str
    arms: list[str] | None
    clicked: bool


@dataclass(frozen=True)
class Shape:
    arms: int = 10
    experiments: int = 1
    users: int = 1_000_000
    personal: bool = False
    eligible: int = 0
    mapped: bool = False
    echo: bool = False
    elsewhere: bool = False
    """There are no requests, and each impression names its arm."""
    click_rate: float = CLICK_RATE
    integer_ids: bool = False
    uuid_users: bool = False
    by_user: bool = False
    """Arms are sticky, and each reward names its user in place of an id."""
    features: int = 0
    slate: int = 0

    @cached_property
    def arm_names(self):
        return [f"arm-{number}" for number in range(self.arms)]

    @cached_property
    def experiment_names(self):
        return ["banner", *(f"banner-{number}" for number in range(1, self.experiments))]

    def settings(self, window):
        experiment = {"arms": self.arm_names, "count_on": "impression", "window": f"{window}s"}
        if self.by_user:
            experiment |= {"sticky": "30d", "rewards_by": "user"}
        if self.features:
            experiment["context"] = True
        if self.slate:
            experiment["slate"] = self.slate
        return dict.fromkeys(self.experiment_names, experiment)

    def user(self, number):
        name = f"user-{number}"
        return str(uuid.uuid5(uuid.NAMESPACE_OID, name)) if self.uuid_users else name

    def decisions(self, seed=0):
        rng, number = random.Random(seed), 10**9 * (seed + 1)
        while True:
            number += 1
            digits = f"{rng.getrandbits(128):032x}"
            name = f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"
            yield Decision(
                self.experiment_names[int(rng.random() * self.experiments)],
                number if self.integer_ids else name,
                self.user(int(rng.random() * self.users)),
                rng.sample(self.arm_names, self.eligible) if self.eligible else None,
                rng.random() < self.click_rate,
            )

    def record(self, kind, decision, shown=None):
        """The topic, value and key."""
        message = {"experiment": decision.experiment, "id": decision.id}
        if self.elsewhere and kind == "impression":
            shown = self.arm_names[hash(decision.id) % self.arms]
        if kind == "request" or shown:
            message["user"] = decision.user
        if kind == "request" and decision.arms:
            message["arms"] = decision.arms
        if kind == "request" and self.features:
            message["context"] = context_of(decision, self.features)
        if kind == "reward" and self.by_user:
            message = {"experiment": decision.experiment, "user": decision.user}
        if kind == "reward" and self.slate:
            message["position"] = 1
        if shown:
            message["arm"] = shown
        if self.mapped:
            nested = {"event": {"type": kind}, "context": message, "page": "/home"}
            return MAPPED_TOPIC, self.serialize(nested), str(decision.id)
        return f"{kind}s", encode(message), str(decision.id)

    def serialize(self, event):
        return encode(event)

    def add_inputs(self, service):
        service.settings["inputs"] = mapped_inputs(service.topic(MAPPED_TOPIC))

    def interleaved(self, decisions):
        """Lists of records, each of which must be in Kafka before the next is sent."""
        decisions, recent = iter(decisions), deque([[], [], []], maxlen=3)
        while True:
            recent.appendleft(list(islice(decisions, STEP)))
            if not any(recent):
                return
            asked, shown, older = recent
            yield [
                *(self.record("request", decision) for decision in asked if not self.elsewhere),
                *(self.record("impression", decision) for decision in shown),
                *(self.record("reward", decision) for decision in older if decision.clicked),
            ]


def context_of(decision, features):
    """Half are numbers, and half are strings with up to 16 values."""
    digits = decision.id.replace("-", "")
    return {
        f"feature-{n}": f"value-{digits[n]}" if n % 2 else int(digits[n : n + 2], 16)
        for n in range(features)
    }


def mapped_inputs(topic):
    fields = {"experiment": "context.experiment", "id": "context.id", "user": "context.user"}
    return [
        {"kind": kind, "topic": topic, "where": {"event.type": kind}, "fields": fields}
        for kind in KINDS
    ]


@contextmanager
def held_back(service, steps):
    """Writes the records in a transaction that commits on leaving.

    A worker that has finished starting thus finds a whole backlog at one instant.
    """
    settings = {"transactional.id": service.prefix, "transaction.timeout.ms": 600_000}
    settings["partitioner"] = "murmur2_random"  # as the selector's, which the trainer relies on
    producer = service.producer(**settings, **{"linger.ms": 1000})
    if service.prefix not in _begun:
        producer.init_transactions(60)
        _begun.add(service.prefix)
    producer.begin_transaction()
    for records in steps:
        for topic, value, key in records:
            producer.produce(service.topic(topic), value, key)
        producer.flush(120)
    yield
    producer.commit_transaction(120)


_begun = set()
