"""Visitors whose click rates are known, sent through Kafka to every experiment of a service."""

import asyncio
import time
from functools import partial

import msgspec
import numpy as np

from benchmarks.service.figures import expect
from benchmarks.service.traffic import encode
from tests.support.service import eventually
from upperhand.admin.models import retrain
from upperhand.ledger.counters.mirror import Mirror
from upperhand.messages import Selection
from upperhand.store.connection import Store
from upperhand.streaming.clients import KafkaClients

_decode = msgspec.json.Decoder(Selection).decode


class Site:
    """`rates` is users by arms. All experiments get the same users, but each its own luck.

    A batch's feedback is counted before the next batch is sent, whatever the machine's speed.
    """

    def __init__(self, service, rates, rng, show_rate=1.0, anonymous=()):
        self._service, self._rates, self._rng, self._show_rate = service, rates, rng, show_rate
        self._experiments = service.settings["experiments"]
        self._places = {name: place for place, name in enumerate(self._experiments)}
        self._named = set(self._experiments) - set(anonymous) if len(rates) > 1 else set()
        self._producer = service.producer(**{"linger.ms": 1000})
        self._consumer = service.stack.enter_context(service.consumer("selections"))
        self._config, self._feedback_sent, self.decisions = service.config, 0, 0
        self.regret, self.clicks, self.personalised = np.zeros((3, len(self._places)))

    def wait_for_selectors(self):
        """Until each has read a request, which is for no arm and so teaches nothing."""
        name = next(iter(self._experiments))

        def all_have_partitions():
            probes = [{"experiment": name, "id": f"probe-{n}", "arms": []} for n in range(64)]
            for probe in probes:
                self._produce("requests", probe)
            self._producer.flush()
            self._receive(len(probes))
            return all(w.metric("upperhand_requests_total") for w in self._service.workers)

        eventually(all_have_partitions, every=0.5)

    def play(self, decisions, batch):
        """Returns the seconds that it took."""
        started = time.monotonic()
        for done in range(0, decisions, batch):
            users = self._rng.integers(len(self._rates), size=min(batch, decisions - done))
            self._respond(users, self._ask(users))
            self.decisions += len(users)
            asyncio.run(self._feedback_counted())
        return time.monotonic() - started

    def retrain(self, name, worker):
        """Once every decision is in the log. Returns whether a new model serves."""
        logged = partial(worker.metric, "upperhand_logged_outcomes_total", True, experiment=name)
        eventually(lambda: logged() >= self.decisions, every=0.5)
        before = worker.metric("upperhand_serving_model", experiment=name)
        version = asyncio.run(retrain(KafkaClients(self._config), name, wait=True)).serving or 0
        eventually(lambda: worker.metric("upperhand_serving_model", experiment=name) == version)
        return version not in (0, before)

    def _produce(self, topic, message):
        self._producer.produce(self._service.topic(topic), encode(message), str(message["id"]))

    def _receive(self, count):
        records = self._consumer.consume(count, 120)
        expect("selections", len(records), count)
        return (_decode(record.value()) for record in records)

    def _ask(self, users):
        """The arms chosen: experiments by visitors."""
        for name in self._experiments:
            for number, user in enumerate(users.tolist(), self.decisions):
                request = {"experiment": name, "id": number}
                self._produce(
                    "requests", request | {"user": user} if name in self._named else request
                )
        self._producer.flush()
        arms = np.full((len(self._places), len(users)), -1)
        for selection in self._receive(arms.size):
            place = self._places[selection.experiment]
            arms[place, int(selection.id) - self.decisions] = int(selection.arm)
            if selection.model is not None:
                self.personalised[place] += 1
        expect("unanswered requests", (arms < 0).sum(), 0)
        return arms

    def _respond(self, users, arms):
        rates = self._rates[users, arms]
        shown = self._rng.random(arms.shape) < self._show_rate
        clicked = shown & (self._rng.random(arms.shape) < rates)
        self.regret += (shown * (self._rates[users].max(axis=1) - rates)).sum(axis=1)
        self.clicks += clicked.sum(axis=1)
        for name, place in self._places.items():
            if self._experiments[name]["count_on"] == "impression":
                self._tell("impressions", name, shown[place])
            self._tell("rewards", name, clicked[place])
        self._producer.flush()

    def _tell(self, topic, name, happened):
        numbers = (np.flatnonzero(happened) + self.decisions).tolist()
        for number in numbers:
            self._produce(topic, {"experiment": name, "id": number})
        self._feedback_sent += len(numbers)

    async def _feedback_counted(self):
        topics = map(self._service.topic, ("impressions", "rewards"))
        names = [f"{topic}:{n}" for topic in topics for n in range(self._service.partitions)]
        async with asyncio.timeout(120), Store(self._config) as store:
            ledger = (await Mirror.load(store)).ledger
            while True:
                fences = await ledger.fences(names)
                if sum(fence.offset for fence in fences) >= self._feedback_sent:
                    return
                await asyncio.sleep(0.01)
