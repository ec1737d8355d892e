"""Why a message cannot be used. Kafka's input and HTTP's go through the same checks."""

import re
from collections.abc import Mapping
from typing import Literal, TypeVar

import msgspec
import numpy as np

from upperhand.runtime import limits

T = TypeVar("T")

Cause = Literal[
    "malformed",
    "too_large",
    "unknown_experiment",
    "unknown_arm",
    "bad_reward",
    "too_many_experiments",
]
# Anything shorter is within every limit on size and nesting.
SURELY_SMALL = 2 * limits.NESTING
DECODING_ERRORS = (msgspec.DecodeError, ValueError, TypeError, RecursionError)

_STRINGS = re.compile(rb'"(?:[^"\\]++|\\.)*+(?:"|\\?\Z)', re.DOTALL)
_DEPTH = np.zeros(256, np.int8)
_DEPTH[list(b"[{")], _DEPTH[list(b"]}")] = 1, -1
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_STRIDE = 16


class Unusable(Exception):
    """A message cannot be used. `place` is its index, where a list of messages was checked."""

    def __init__(self, cause: Cause, reason: str, place: int = 0) -> None:
        super().__init__(reason[:1000])
        self.cause, self.place = cause, place


def check_size(value: bytes, most_bytes: int = limits.MESSAGE_BYTES) -> None:
    if not value:
        raise Unusable("malformed", "the message is empty, or its batch is too large or unreadable")
    if len(value) > most_bytes:
        raise Unusable("too_large", f"the message is larger than {most_bytes} bytes")


def check_shape(value: bytes, most_bytes: int = limits.MESSAGE_BYTES) -> None:
    check_size(value, most_bytes)
    if value.count(b"[") + value.count(b"{") > limits.NESTING:
        bare = np.frombuffer(_STRINGS.sub(b"", value), np.uint8)
        if _DEPTH[bare].cumsum(dtype=np.int32).max(initial=0) > limits.NESTING:
            raise Unusable("too_large", f"the message is nested deeper than {limits.NESTING}")


def may_hold_long_integer(text: bytes) -> bool:
    """The types cannot limit an integer to a name's length. This looks at every 16th byte."""
    return b"0" * (limits.NAME_LENGTH // _STRIDE) in text[::_STRIDE].translate(_DIGITS_TO_ZERO)


def decode_one(
    decoder: msgspec.json.Decoder[T], value: bytes | None, most_bytes: int = limits.MESSAGE_BYTES
) -> T:
    if not value or len(value) > SURELY_SMALL:
        check_shape(value := value or b"", most_bytes)
    try:
        return decoder.decode(value)
    except DECODING_ERRORS as error:
        raise Unusable("malformed", str(error)) from None


def known(experiments: Mapping[str, T], name: str | int) -> T:
    try:
        return experiments[str(name)]
    except KeyError:
        raise Unusable("unknown_experiment", f"unknown experiment {name!r}") from None
