"""Takes the JSON messages out of a record that holds a list, or has a prefix."""

import codecs
from dataclasses import dataclass

import msgspec

from upperhand.inputs.checks import Unusable, decode_one
from upperhand.inputs.framing import ID_END
from upperhand.runtime import limits
from upperhand.streaming.runs import Headers, Partition, Record

_LIST = msgspec.json.Decoder(list[msgspec.Raw])


class TooManyMessages(Unusable):
    """A list is longer than the limit."""


@dataclass(slots=True)
class ListItem:
    """One message of a record's list, as a record of its own with the same offset."""

    offset: int
    timestamp: int
    timestamp_type: int
    key: bytes | None
    headers: Headers
    value: bytes
    place: int


def origin_of(record: Record, partition: Partition) -> str:
    """Names where a message stands in Kafka. No other has this name, even in the same record."""
    name = f"{partition.topic}:{partition.partition}:{record.offset}"
    return f"{name}:{record.place}" if isinstance(record, ListItem) else name


def unpack(record: Record) -> list[tuple[Record, bytes]]:
    """Each message's JSON, and the record that stands for it. Raises `Unusable`."""
    value = without_prefix(record.value or b"")
    if not is_list(value):
        return [(record, value)]
    items = split_list(value)
    if len(items) * envelope_bytes(record) > limits.LIST_ENVELOPE_BYTES:
        most = limits.LIST_ENVELOPE_BYTES
        raise Unusable("too_large", f"the key and headers, once a message, exceed {most} bytes")
    shared = record.offset, record.timestamp, record.timestamp_type, record.key, record.headers
    return [(ListItem(*shared, item, place), item) for place, item in enumerate(items)]


def without_prefix(value: bytes) -> bytes:
    """Raises `Unusable`."""
    if value.startswith(b"\0"):
        value = value[ID_END:]
        if not value.lstrip().startswith((b"{", b"[")):
            advice = "for Avro or Protobuf, set the input's format"
            raise Unusable(
                "malformed", f"the message has a schema registry's prefix, but no JSON; {advice}"
            )
    return value.removeprefix(codecs.BOM_UTF8)


def is_tombstone(record: Record) -> bool:
    """It deletes its key from a compacted topic. A record that could not be read has no key."""
    return record.value is None and record.key is not None


def is_list(value: bytes) -> bool:
    return value.lstrip().startswith(b"[")


def split_list(value: bytes) -> list[bytes]:
    """The JSON of each item. Raises `Unusable`."""
    items = decode_one(_LIST, value, limits.LIST_BYTES)
    if len(items) > limits.LIST_MESSAGES:
        raise TooManyMessages("too_large", f"a list takes at most {limits.LIST_MESSAGES} messages")
    return list(map(bytes, items))


def envelope_bytes(record: Record) -> int:
    headers = sum(4 + len(name) + len(value or b"") for name, value in record.headers)
    return len(record.key or b"") + headers
