"""What `doctor` reports."""

from dataclasses import dataclass
from typing import Literal

from upperhand.config import Config


@dataclass(frozen=True)
class Finding:
    """A `problem` stops the service or loses data; a `warning` may, when something else fails."""

    level: Literal["ok", "warning", "problem"]
    subject: str
    text: str
    remedy: str | None = None


def kafka_command(config: Config, script: str, options: str) -> str:
    """A call of one of Kafka's own scripts, ready to paste."""
    return f"kafka-{script}.sh --bootstrap-server {config.kafka.brokers[0]} {options}"
