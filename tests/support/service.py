import asyncio
import json
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid
from pathlib import Path

import confluent_kafka
import msgspec
from prometheus_client.parser import text_string_to_metric_families

from upperhand import local
from upperhand.config import load_config
from upperhand.reports.status import read_status
from upperhand.store.connection import Store
from upperhand.streaming.topics import ensure_topics

UPPERHAND = [sys.executable, "-m", "upperhand"]


def eventually(check, timeout=60, every=0.1):
    """Returns the check's first true result. An assertion in it is tried again too."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = check()
            assert result, f"still {result!r} after {timeout} s"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(every)


class Worker:
    """One `upperhand run`, on ports of its own."""

    def __init__(self, service, role):
        self.address = f"127.0.0.1:{local.free_port()}"
        self.trainer_address = f"127.0.0.1:{local.free_port()}"
        self.role = role
        name = uuid.uuid4().hex[:8]
        http = {"bind": self.address, "trainer_bind": self.trainer_address}
        settings = service.settings | {"http": http | service.settings.get("http", {})}
        path = service.folder / f"{name}.toml"
        path.write_bytes(msgspec.toml.encode(settings))
        self._log = service.folder / f"{name}.log"
        command = [*UPPERHAND, "run", "--config", path, "--attached"]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                command + (["--role", role] if role else []),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )
        self.pid = self.process.pid

    def log(self):
        return self._log.read_text()

    def call(self, path, body=None, headers=None, trainer=False):
        """Returns the status and the body, decoded if it is JSON."""
        address = self.trainer_address if trainer or self.role == "trainer" else self.address
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(f"http://{address}{path}", data, headers or {})
        try:
            response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            is_json = response.headers.get_content_type() == "application/json"
            return response.status, json.load(response) if is_json else response.read().decode()

    def metric(self, name, trainer=False, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.call("/metrics", trainer=trainer)[1])
        samples = [sample for family in families for sample in family.samples]
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def is_ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"the service exited:\n{self.log()}")
        try:
            return self.call("/readyz")[0] == 200
        except OSError:
            return False

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.send_signal(signal.SIGCONT)
        status = self.process.wait(30)
        self.process.stdin.close()
        return status

    def kill(self):
        return self.stop(signal.SIGKILL)


class Service:
    """A configuration with a prefix of its own, and the workers that run under it."""

    def __init__(self, folder, broker, redis_url, experiments, **settings):
        self.folder = Path(folder)
        self.broker = broker
        self.settings = {
            "prefix": f"test-{uuid.uuid4().hex[:12]}",
            "data_dir": str(self.folder / "data"),
            "experiments": experiments,
            **settings,
            "kafka": {"brokers": [broker], "partitions": 2} | settings.get("kafka", {}),
            "redis": {"url": redis_url} | settings.get("redis", {}),
        }
        self.prefix = self.settings["prefix"]
        self.path = self.folder / f"{self.prefix}.toml"
        self.workers = []
        self._producers, self._readers = {}, {}
        self.save()

    def __enter__(self):
        return self

    def __exit__(self, failed, *_):
        for worker in self.workers:
            worker.stop()
            if log := worker.log():
                print(log, file=sys.stderr if failed else None)
        for consumer, _ in self._readers.values():
            consumer.close()

    def save(self):
        """Call it after changing `settings`."""
        self.path.write_bytes(msgspec.toml.encode(self.settings))

    @property
    def config(self):
        return load_config(self.path)

    def create_topics(self):
        asyncio.run(ensure_topics(self.config))

    def start(self, role="selector", wait=True):
        """A role of None runs both."""
        worker = Worker(self, role)
        self.workers.append(worker)
        if wait:
            eventually(worker.is_ready, timeout=120)
        return worker

    def command(self, *words, check=True):
        done = subprocess.run(
            [*UPPERHAND, *map(str, words), "--config", self.path], capture_output=True, text=True
        )
        assert not check or done.returncode == 0, done.stderr
        return done

    def status(self, experiment):
        async def read():
            async with Store(config := self.config) as store:
                return await read_status(config, store, experiment)

        return asyncio.run(read())["experiments"][experiment]

    def total(self, experiment, counter):
        return sum(arm[counter] for arm in self.status(experiment)["arms"].values())

    def topic(self, name):
        return name if "." in name else f"{self.prefix}.{name}"

    def producer(self, **settings):
        key = tuple(settings.items())
        if key not in self._producers:
            self._producers[key] = confluent_kafka.Producer(
                {
                    "bootstrap.servers": self.broker,
                    "enable.idempotence": True,
                    "queue.buffering.max.messages": 0,
                    "log_level": 0,
                    **settings,
                }
            )
        return self._producers[key]

    def send(self, topic, messages, producer=None, **record):
        """Dictionaries go as JSON, bytes as they are. Returns once Kafka has them."""
        producer, failures = producer or self.producer(), []
        for message in messages:
            value = msgspec.json.encode(message) if isinstance(message, dict) else message
            producer.produce(
                self.topic(topic),
                value,
                on_delivery=lambda error, _: error and failures.append(error),
                **record,
            )
        assert producer.flush(120) == 0
        assert not failures, failures[0]

    def records(self, topic, count=0, timeout=60):
        """All that the topic has had, once that is at least `count`."""
        if topic not in self._readers:
            consumer = confluent_kafka.Consumer(
                {
                    "bootstrap.servers": self.broker,
                    "group.id": "unused",
                    "enable.auto.commit": False,
                    "fetch.wait.max.ms": 20,
                    "log_level": 0,
                }
            )
            name = self.topic(topic)
            partitions = consumer.list_topics(name, timeout=30).topics[name].partitions
            start = confluent_kafka.OFFSET_BEGINNING
            consumer.assign([confluent_kafka.TopicPartition(name, p, start) for p in partitions])
            self._readers[topic] = consumer, []
        consumer, seen = self._readers[topic]
        deadline = time.monotonic() + timeout
        while (new := consumer.consume(10_000, 0.05)) or len(seen) < count:
            seen += [record for record in new if not record.error()]
            assert time.monotonic() < deadline, f"{len(seen)} of {count} records on {topic}"
        return seen

    def read(self, topic, count=0, timeout=60):
        return [msgspec.json.decode(r.value()) for r in self.records(topic, count, timeout)]

    def select(self, requests):
        """Through Kafka. Returns the selections in the requests' order."""
        first = len(self.records("selections"))
        self.send("requests", requests)
        records = self.records("selections", first + len(requests))[first:]
        selections = (msgspec.json.decode(record.value()) for record in records)
        by_id = {(s["experiment"], s["id"]): s for s in selections}
        return [by_id[str(r["experiment"]), str(r["id"])] for r in requests]
