"""A context as MessagePack, the form in which the log keeps it and the model reads it."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

Contexts = Sequence[Mapping[str, Any] | None]

_encode = msgspec.msgpack.Encoder().encode
unpack = msgspec.msgpack.Decoder().decode


def pack(value: Any) -> bytes:
    """An integer of over 64 bits, which JSON allows and MessagePack does not, becomes text."""
    try:
        return _encode(value)
    except OverflowError:
        return _encode(_narrowed(value))


def _narrowed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _narrowed(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_narrowed, value))
    return str(value) if isinstance(value, int) and not -(2**63) <= value < 2**64 else value
