"""Apache Kafka: one node, or a cluster. Each node is both broker and controller."""

import contextlib
import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from upperhand.local.fetch import kafka_classpath, program
from upperhand.local.server import HOST, Server, free_port
from upperhand.runtime.errors import UpperhandError

# On a few cores, the optimising compiler and a concurrent collector cost more than they return.
JVM_OPTIONS = ("-Xms128m", "-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")

_LOGGING = (
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
)
_ANY_NODE = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "log.dirs": "data",
    "log.cleaner.dedupe.buffer.size": 16 << 20,
}
_SINGLE_NODE = {
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    # The broker has only itself to hear from, and a busy machine must not make it step down.
    "broker.heartbeat.interval.ms": 500,
    "controller.quorum.fetch.timeout.ms": 60_000,
}


class Kafka(Server):
    """`address` takes plain connections.

    `settings` are broker properties. `listeners` adds others, as name and security protocol
    (`{"SECURE": "SASL_SSL"}`); their addresses are in `addresses`. `format_options` go to
    `kafka-storage format`, which is how SCRAM accounts are made. A node that is not `alone` keeps
    Kafka's default settings.
    """

    name = "Kafka"
    ready_line = "Kafka Server started"

    def __init__(
        self,
        settings: Mapping[str, object] | None = None,
        *,
        port: int | None = None,
        listeners: Mapping[str, str] | None = None,
        format_options: Sequence[str] = (),
        jvm_options: Sequence[str] = JVM_OPTIONS,
        alone: bool = True,
    ) -> None:
        super().__init__(port)
        protocols = {"CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self.addresses = {name: f"{HOST}:{free_port()}" for name in protocols}
        self.addresses["PLAINTEXT"] = self.address
        protocols["PLAINTEXT"] = "PLAINTEXT"
        self.settings = {
            **_ANY_NODE,
            **(_SINGLE_NODE if alone else {}),
            "controller.quorum.voters": f"1@{self.addresses['CONTROLLER']}",
            "listeners": ",".join(map("://".join, self.addresses.items())),
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            **(settings or {}),
        }
        self._format_options = format_options
        self._jvm_options = jvm_options

    def command(self) -> Sequence[str | Path]:
        properties = self.folder / "server.properties"
        properties.write_text("".join(f"{key}={value}\n" for key, value in self.settings.items()))
        java = [str(program("java")), *self._jvm_options, *_LOGGING, "-cp", kafka_classpath()]
        if not (self.folder / "data/meta.properties").exists():
            self._format(java, properties)
        return [*java, "kafka.Kafka", properties]

    def _format(self, java: Sequence[str], properties: Path) -> None:
        options = ["--config", str(properties), "--cluster-id", "upperhand-local-kafka0"]
        result = subprocess.run(
            [*java, "kafka.tools.StorageTool", "format", *options, *self._format_options],
            cwd=self.folder,
            capture_output=True,
            text=True,
        )
        if result.returncode:
            cause = (result.stderr or result.stdout).strip().partition("\n")[0]
            raise UpperhandError(f"Kafka did not start: {cause}")


class KafkaCluster:
    """Three nodes with Kafka's default settings. `address` lists them all, with commas between."""

    def __init__(self) -> None:
        self.nodes = {number: Kafka({"node.id": number}, alone=False) for number in (1, 2, 3)}
        voters = ",".join(f"{n}@{node.addresses['CONTROLLER']}" for n, node in self.nodes.items())
        for node in self.nodes.values():
            node.settings["controller.quorum.voters"] = voters
        self.address = ",".join(node.address for node in self.nodes.values())

    def __enter__(self) -> Self:
        # No node is ready until most of them are up, so they start together.
        with contextlib.ExitStack() as stack, ThreadPoolExecutor() as threads:
            list(threads.map(stack.enter_context, self.nodes.values()))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()
