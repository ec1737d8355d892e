"""Writes to the control topic."""

from collections.abc import Iterable

from upperhand.control.codec import encode, encode_key
from upperhand.control.records import ControlRecord, Key
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.publisher import RecordSet


async def write_control(
    clients: KafkaClients, *records: ControlRecord, delete: Iterable[ControlRecord | Key] = ()
) -> None:
    """Writes the records in order, and then deletes. It returns once the brokers have them all.

    If it raises `Unreachable`, the first few may have been written.
    """
    pairs: list[tuple[bytes, bytes | None]] = [pair for r in records for pair in encode(r)]
    pairs += [(encode_key(old if isinstance(old, tuple) else old.key), None) for old in delete]
    if pairs:
        keys, values = zip(*pairs, strict=True)
        async with clients.publisher() as publisher:
            await publisher.publish(
                [RecordSet(clients.config.topics.control, values, keys, spread=0)]
            )
