"""The servers, a service with a Redis of its own, and the meter of what processes cost."""

import os
import signal
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from tests.support.service import Service
from upperhand import local

PARTITIONS = 4


@dataclass(frozen=True)
class Rig:
    broker: str
    scale: float = 1.0
    profile: Path | None = None

    def count(self, full):
        return max(round(full * self.scale), 1000)

    def seconds(self, full):
        return max(full * min(self.scale, 1), 2)

    @contextmanager
    def service(self, experiments, partitions=PARTITIONS, **settings):
        """Its topics exist on entering, and are deleted on leaving."""
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            redis = stack.enter_context(local.Redis())
            settings |= {"kafka": {"partitions": partitions}, "log": {"level": "warning"}}
            service = MeasuredService(folder, self.broker, redis, experiments, **settings)
            stack.callback(service.delete_topics)
            service.create_topics()
            stack.enter_context(service)
            with service.stack:
                yield service


@contextmanager
def broker():
    """SIGTERM then unwinds as Ctrl-C does, so that no topic is left on a shared Kafka."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if shared := os.environ.get("TEST_KAFKA"):
        yield shared
    else:
        with local.Kafka() as kafka:
            yield kafka.address


class MeasuredService(Service):
    def __init__(self, folder, broker, redis, experiments, **settings):
        super().__init__(folder, broker, redis.url, experiments, **settings)
        self.redis, self.stack = redis, ExitStack()
        self.partitions = self.settings["kafka"]["partitions"]
        self._admin = AdminClient({"bootstrap.servers": broker, "log_level": 0})

    def add_topic(self, name):
        settings = {"message.timestamp.type": "LogAppendTime"}
        topic = NewTopic(self.topic(name), self.partitions, config=settings)
        self._admin.create_topics([topic])[topic.topic].result()

    def delete_topics(self):
        ours = [name for name in self._admin.list_topics(timeout=30).topics if self.prefix in name]
        for deletion in self._admin.delete_topics(ours).values() if ours else ():
            deletion.result()

    def length(self, topic):
        """Counts the topic's records without reading them."""
        ends = {partition: OffsetSpec.latest() for partition in self._partitions(topic)}
        return sum(end.result().offset for end in self._admin.list_offsets(ends).values())

    @contextmanager
    def consumer(self, topic):
        """Reads from the start, and is handed each record as soon as the broker has it."""
        settings = {"group.id": "unused", "enable.auto.commit": False, "log_level": 0}
        settings |= {"bootstrap.servers": self.broker, "fetch.queue.backoff.ms": 10}
        consumer = Consumer(settings)
        try:
            consumer.assign(self._partitions(topic, OFFSET_BEGINNING))
            yield consumer
        finally:
            consumer.close()

    def scan(self, topic):
        """Every record's value, without keeping them."""
        left = self.length(topic)
        with self.consumer(topic) as consumer:
            while left > 0:
                records = consumer.consume(min(left, 10_000), 60)
                if not records:
                    raise TimeoutError(f"{left} records of {topic} did not come")
                left -= len(records)
                yield from (record.value() for record in records)

    def _partitions(self, topic, *offset):
        return [TopicPartition(self.topic(topic), n, *offset) for n in range(self.partitions)]


def cpu_seconds(*pids, children=True):
    """Of these processes and their living children."""
    family = [psutil.Process(pid) for pid in pids]
    if children:
        family += [child for parent in family for child in parent.children(recursive=True)]
    return sum(sum(process.cpu_times()[:2]) for process in family)


def cores_used(seconds, *pids):
    before, started = cpu_seconds(*pids), time.monotonic()
    time.sleep(seconds)
    return (cpu_seconds(*pids) - before) / (time.monotonic() - started)


def settle(*pids):
    """Waits for start-up's background work, such as compiling, to end."""
    deadline = time.monotonic() + 180
    while cores_used(1, *pids) > 0.08 * len(pids) or _is_running(pids):
        if time.monotonic() > deadline:
            raise TimeoutError("the worker never became idle")


def _is_running(pids):
    return any(psutil.Process(pid).status() == psutil.STATUS_RUNNING for pid in pids)
