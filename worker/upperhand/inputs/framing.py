"""The prefix that a schema registry's serializers put before each event."""

from upperhand.inputs.checks import Unusable

ID_END = 5
"""A zero comes first, and then the schema's id in four bytes."""
_MOST_INDEXES = 32


def schema_id_of(value: bytes) -> int | None:
    return int.from_bytes(value[1:ID_END]) if len(value) >= ID_END and value[0] == 0 else None


def avro_start(value: bytes) -> int:
    return ID_END


def protobuf_start(value: bytes) -> int:
    """Raises `Unusable`."""
    return ID_END + 1 if value[ID_END : ID_END + 1] == b"\0" else message_indexes(value)[1]


def message_indexes(value: bytes) -> tuple[list[int], int]:
    """The way to a Protobuf event's type through its file's nested types, and where that ends."""
    count, at = _varint(value, ID_END)
    if not 0 <= count <= _MOST_INDEXES:
        raise Unusable("malformed", "its prefix does not say which Protobuf type it has")
    indexes = []
    for _ in range(count):
        index, at = _varint(value, at)
        indexes.append(index)
    return indexes or [0], at


def _varint(value: bytes, start: int) -> tuple[int, int]:
    """A number in zigzag coding, and where it ends."""
    number = 0
    for place, byte in enumerate(value[start : start + 5]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return (number >> 1) ^ -(number & 1), start + place + 1
    raise Unusable("malformed", "its prefix does not say which Protobuf type it has")
