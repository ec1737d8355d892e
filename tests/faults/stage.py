"""Two selectors and two trainers under traffic, on servers that may be stopped."""

import contextlib
import random
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import numpy as np
import redis
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from tests.faults.audit import Audit
from tests.faults.traffic import NAMES, Traffic, experiments
from tests.support import Service, eventually
from upperhand import local

PATIENCE = 180


def own_redis():
    return local.Redis({"enable-debug-command": "local"})


def start_broken(service, defect):
    launcher = [sys.executable, Path(__file__).with_name("broken.py"), defect]
    with mock.patch("tests.support.service.UPPERHAND", launcher):
        return service.start(wait=False)


class Topics:
    """What an operator, or retention, does to Kafka."""

    def __init__(self, service):
        self._service = service
        self.admin = AdminClient({"bootstrap.servers": service.broker, "log_level": 0})

    def offsets(self, topic, spec=None):
        name = self._service.topic(topic)
        numbers = self.admin.list_topics(name, timeout=30).topics[name].partitions
        asked = {TopicPartition(name, number): spec or OffsetSpec.latest() for number in numbers}
        found = self.admin.list_offsets(asked)
        return [
            TopicPartition(name, key.partition, at.result().offset) for key, at in found.items()
        ]

    def expire(self, topic, offsets=None):
        for done in self.admin.delete_records(offsets or self.offsets(topic)).values():
            done.result()

    def recreate(self, *topics, partitions):
        names = list(map(self._service.topic, topics))
        for deleted in self.admin.delete_topics(names).values():
            deleted.result()
        for name in names:
            topic = NewTopic(name, partitions, config={"message.timestamp.type": "LogAppendTime"})
            eventually(lambda: not self.admin.create_topics([topic])[name].exception())  # noqa: B023

    def is_read(self, topic, role):
        group = ConsumerGroupTopicPartitions(f"{self._service.prefix}.{role}")
        [answer] = self.admin.list_consumer_group_offsets([group]).values()
        committed = {(p.topic, p.partition): p.offset for p in answer.result().topic_partitions}
        return all(
            committed.get((p.topic, p.partition), 0) >= p.offset for p in self.offsets(topic)
        )


@dataclass
class Row:
    """What one fault did. Times are in seconds."""

    events: int = 0
    errors: Counter = field(default_factory=Counter)
    tracebacks: int = 0
    longest_wait: float = 0.0
    stops: list[float] = field(default_factory=list)
    starts: list[float] = field(default_factory=list)

    def total(self, side):
        return sum(count for (found, _), count in self.errors.items() if found == side)


class Stage:
    """`kills` and `outage` size the faults. `defect` goes into every selector."""

    def __init__(self, folder, kafka, redis_server, *, window, rate, kills, outage, defect=None):
        self.kafka, self.redis_server = kafka, redis_server
        self.window, self.kills, self.outage, self._defect = window, kills, outage, defect
        self.random = random.Random(1)
        self.redis = redis.Redis.from_url(redis_server.url)
        self.service = Service(folder, kafka.address, redis_server.url, experiments(window))
        self.topics = Topics(self.service)
        self.traffic = Traffic(self.service, window, rate, lambda: self.running("selector"))
        self._errors, self._stops, self.starts = Counter(), [], []

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.callback(self._end_workers)
            self.service.create_topics()
            self.audit = Audit(self.service, self.traffic)
            stack.callback(self.audit.close)
            self.fill()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _end_workers(self):
        for worker in self.service.workers:
            worker.kill()

    def running(self, role=None):
        workers = self.service.workers
        return [w for w in workers if w.process.poll() is None and role in (None, w.role)]

    def start(self, role="selector"):
        if role == "selector" and self._defect:
            return start_broken(self.service, self._defect)
        return self.service.start(role, wait=False)

    def fill(self):
        """Starts workers until there are two of each role, and waits for them."""
        for role in "selector", "trainer":
            for _ in range(2 - len(self.running(role))):
                self.start(role)
        self.wait_until_ready()

    def wait_until_ready(self):
        for worker in self.running():
            eventually(worker.is_ready, PATIENCE)

    def stop(self, worker):
        started = time.monotonic()
        assert worker.stop() == 0, worker.log()
        self._stops.append(time.monotonic() - started)

    def catch_up(self):
        """Waits for the answers to the requests sent up to a moment from now."""
        time.sleep(0.3)
        last = len(self.traffic.time)
        first = max(last - 100_000, 0)
        eventually(lambda: np.isfinite(self.audit.waits(first, last)).all(), PATIENCE, 0.3)

    @contextlib.contextmanager
    def under_load(self):
        with self.traffic:
            self.catch_up()
            time.sleep(self.window * self.random.uniform(0.5, 1))
            yield
            self.catch_up()

    @contextlib.contextmanager
    def said_once(self, words, workers):
        before = [worker.log().count(words) for worker in workers]
        yield
        for worker, count in zip(workers, before, strict=True):
            assert worker.log().count(words) == count + 1, worker.log()

    def run(self, fault, patience=60):
        """The errors are those that this fault has added."""
        first, self._stops, self.starts = len(self.traffic.time), [], []
        tracebacks = self.logs().count("Traceback")
        fault(self)
        assert len(self.running()) == 4, self.logs()
        errors = self.settle(patience)
        row = Row(len(self.traffic.time) - first, errors - self._errors, stops=self._stops)
        row.starts = self.starts
        row.longest_wait, self._errors = self.audit.waits(first).max(), errors
        row.tracebacks = self.logs().count("Traceback") - tracebacks
        return row

    def settle(self, patience=60):
        """Waits until all has closed and the counts stop being wrong, for as long as is fair."""
        eventually(lambda: not any(self.service.status(n)["open"] for n in NAMES), PATIENCE, 0.3)
        # Late feedback waits a window before it counts as unmatched.
        time.sleep(max(max(self.traffic.time) / 1000 + self.window + 1.5 - time.time(), 0))
        deadline = time.monotonic() + patience
        while (errors := self.audit.check()) != self._errors and time.monotonic() < deadline:
            time.sleep(1)
        return errors

    def logs(self):
        return "\n".join(f"{w.role} {w.pid}\n{w.log()}" for w in self.service.workers)
