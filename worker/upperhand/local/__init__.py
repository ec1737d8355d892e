"""Real Kafka, Redis and Prometheus on loopback, for `dev`, the demo, the tests and benchmarks."""

from upperhand.local.fetch import kafka_classpath, program
from upperhand.local.kafka import Kafka, KafkaCluster
from upperhand.local.prometheus import Prometheus
from upperhand.local.redis import Redis
from upperhand.local.server import HOST, Server, free_port, is_taken

__all__ = [
    "HOST",
    "Kafka",
    "KafkaCluster",
    "Prometheus",
    "Redis",
    "Server",
    "free_port",
    "is_taken",
    "kafka_classpath",
    "program",
]
