"""How the ledger names the input partitions, and how far it trusts the time of their ends."""

from upperhand.ledger.session import Session
from upperhand.streaming.runs import Partition


def partition_name(partition: Partition) -> str:
    return f"{partition.topic}:{partition.partition}"


def closing_margin(session: Session) -> int:
    """Allows for brokers whose clocks differ, or which are slow to replicate a record."""
    shortest = min(session.windows, default=0)
    return min(max(shortest // 50, 250), 10_000)
