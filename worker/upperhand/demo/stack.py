"""Starts the servers, and `upperhand run` on them."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from upperhand import local
from upperhand.config import Config, load_config
from upperhand.demo.site import experiments


class Service(local.Server):
    """`upperhand run` as a local server, with the demo's experiments."""

    name = "Upperhand"
    ready_line = "selecting for"

    def __init__(self, kafka: local.Kafka, redis: local.Redis) -> None:
        super().__init__()
        self.trainer_address = f"{local.HOST}:{local.free_port()}"
        self._settings = {
            "kafka": {"brokers": [kafka.address], "partitions": 1},
            "redis": {"url": redis.url},
            "http": {"bind": self.address, "trainer_bind": self.trainer_address},
            "experiments": experiments(),
        }

    @property
    def config_file(self) -> Path:
        return self.folder / "upperhand.toml"

    def command(self) -> Sequence[str | Path]:
        self.config_file.write_bytes(msgspec.toml.encode(self._settings))
        return [sys.executable, "-m", "upperhand", "run", "--config", self.config_file]


@dataclass(frozen=True)
class Stack:
    """What the demo uses of its running servers."""

    service: Service
    prometheus: local.Prometheus
    config: Config


@contextmanager
def running_stack(announce: Callable[[local.Server], None]) -> Iterator[Stack]:
    # These would override the demo's file, and send its traffic to somebody's real servers.
    for variable in [name for name in os.environ if name.upper().startswith("UPPERHAND_")]:
        del os.environ[variable]
    for program in "java", "redis-server", "prometheus":
        local.program(program)
    local.kafka_classpath()

    kafka, redis = local.Kafka(), local.Redis()
    service = Service(kafka, redis)
    prometheus = local.Prometheus([service.address, service.trainer_address])
    with ExitStack() as servers:
        for server in kafka, redis, prometheus, service:
            announce(server)
            servers.enter_context(server)
        yield Stack(service, prometheus, load_config(service.config_file))
