"""The control topic: what people changed by hand, kept in Kafka so that Redis can be rebuilt.

A key is a JSON array that starts with the record's kind, such as ["arm", "banner", "a"]. The value
is a JSON object, and the latest for each key counts.
"""

import logging
from typing import Any

import msgspec

from upperhand.config import Config
from upperhand.streaming.publisher import Parcel, Publisher
from upperhand.streaming.reader import Reader

Key = tuple[str, ...]
Control = dict[Key, dict[str, Any]]

log = logging.getLogger(__name__)


async def write_control(config: Config, changes: dict[Key, dict[str, Any] | None]) -> None:
    """None deletes a key."""
    keys = [msgspec.json.encode(key) for key in changes]
    values = [None if value is None else msgspec.json.encode(value) for value in changes.values()]
    async with Publisher(config) as publisher:
        await publisher.publish([Parcel(config.topics.control, values, keys, spread=0)])


async def read_control(config: Config) -> Control:
    control: Control = {}
    async with Reader(config) as reader:
        async for _, records in reader.scan_topic(config.topics.control):
            for record in records:
                try:
                    key = msgspec.json.decode(record.key or b"", type=Key)
                    if record.value is None:
                        control.pop(key, None)
                    else:
                        control[key] = msgspec.json.decode(record.value, type=dict[str, Any])
                except (msgspec.DecodeError, ValueError, RecursionError):
                    log.warning("skipped offset %d of the control topic", record.offset)
    return control
