"""What a format other than JSON must offer, for a mapping to read messages out of it."""

from typing import Any, Protocol

import numpy as np

from upperhand.inputs.checks import Unusable, check_size
from upperhand.inputs.paths import Getter, dig


class Layout(Protocol):
    """How the events of one schema are written."""

    def decode(self, body: bytes) -> Any:
        """Raises `Unusable`."""

    def getter(self, path: str, zero_is_absent: bool) -> Getter:
        """It gives a value as JSON would hold it, or None.

        `zero_is_absent` settles what 0 means where the format cannot tell it from no value.
        """

    def plain(self, event: Any) -> Any:
        """The whole event as JSON would hold it."""


class TabSeparated:
    """One line of columns, which paths count from 0. An empty column has no value."""

    def decode(self, body: bytes) -> list[str]:
        check_size(body)
        try:
            return body.decode().rstrip("\r\n").split("\t")
        except UnicodeDecodeError:
            raise Unusable("malformed", "the message is not UTF-8 text") from None

    def getter(self, path: str, zero_is_absent: bool) -> Getter:
        find = dig(path)
        return lambda columns: None if (value := find(columns)) == "" else value

    def plain(self, event: list[str]) -> list[str]:
        return event


def as_written(single: float) -> float:
    """A 32-bit float holds 19.99 as 19.98999977. This is the shortest number that it stands for."""
    return float(str(np.float32(single)))
