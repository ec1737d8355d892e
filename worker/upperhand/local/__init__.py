"""Real Kafka, Redis and Prometheus on loopback, for the demo, the tests and the benchmarks."""

from upperhand.local.fetch import kafka_classpath, program
from upperhand.local.kafka import Kafka, KafkaCluster
from upperhand.local.prometheus import Prometheus
from upperhand.local.redis import Redis
from upperhand.local.server import HOST, Server, free_port

__all__ = [
    "HOST",
    "Kafka",
    "KafkaCluster",
    "Prometheus",
    "Redis",
    "Server",
    "free_port",
    "kafka_classpath",
    "program",
]
