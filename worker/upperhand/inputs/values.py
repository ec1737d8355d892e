"""Reads values that have the wrong JSON type but one clear meaning, such as "19.99" for a number.

The strict types are tried first, so ordinary messages pay nothing for this.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar

import msgspec

from upperhand.inputs.checks import DECODING_ERRORS, Unusable, decode_one, may_hold_long_integer
from upperhand.inputs.debezium import variable_scale_decimal
from upperhand.inputs.paths import json_in
from upperhand.messages import Impression, Request, Reward
from upperhand.runtime import limits

M = TypeVar("M", Request, Impression, Reward)

_LONGEST_NUMBER = 64
_LONG_INTEGER = 10 ** (limits.NAME_LENGTH - 1)
_EXACT_FLOATS = 2**53
_WORDS = dict.fromkeys(("true", "yes", "t", "y"), 1) | dict.fromkeys(("false", "no", "f", "n"), 0)
_MISSING = {"", "null", r"\n", "na", "n/a", "#n/a", "<na>", "nan", "none"}
_CURRENCY = re.compile(r"^([+-]?)[$€£¥]\s*|\s*[$€£¥]$")
# Each spelling with its thousands separator and its decimal mark. `1,500` fits none: it is unclear.
_SPELLINGS = [
    (re.compile(rf"[+-]?(?:{pattern})", re.ASCII), thousands, mark)
    for pattern, thousands, mark in [
        (r"(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", ",", "."),
        (r"[1-9]\d?\d?(,\d{3})+(\.\d+|,\d{3})", ",", "."),
        (r"[1-9]\d?\d?(\.\d{3})+(,\d+|\.\d{3})", ".", ","),
        (r"(?![1-9]\d?\d?,\d{3}$)\d+,\d+", ".", ","),
    ]
]


class MessageReader(Generic[M]):
    """Decodes one type of message from JSON."""

    def __init__(self, message_type: type[M]) -> None:
        self.message_type: type[M] = message_type
        self.strict: msgspec.json.Decoder[M] = msgspec.json.Decoder(message_type)
        fields = [(name, Any, None) for name in message_type.__struct_fields__]
        self._untyped = msgspec.json.Decoder(msgspec.defstruct("Untyped", fields))

    def read(self, value: bytes) -> M:
        """Raises `Unusable`."""
        try:
            if len(value) <= limits.NAME_LENGTH or not may_hold_long_integer(value):
                return decode_one(self.strict, value)
        except Unusable:
            pass
        values = msgspec.structs.asdict(decode_one(self._untyped, value))
        return leniently(values, self.message_type)


def holds_long_integer(values: Iterable[Any]) -> bool:
    """Such values must be read `leniently`, which holds integers to a name's length."""
    for value in values:
        if type(value) is int:
            if abs(value) >= _LONG_INTEGER:
                return True
        elif type(value) is list and holds_long_integer(value):
            return True
    return False


def leniently(values: Mapping[str, Any], message_type: type[M]) -> M:
    """Raises `Unusable`."""
    present = {
        field: _READERS.get(field, _name)(value)
        for field, value in values.items()
        if value is not None
    }
    try:
        return msgspec.convert(present, message_type)
    except DECODING_ERRORS as error:
        raise Unusable("malformed", str(error)) from None


# Each of these returns what it cannot read unchanged, for the strict types to name the fault.


def _name(value: Any) -> Any:
    if type(value) is dict:
        value = variable_scale_decimal(value)
    if type(value) is float and value.is_integer() and abs(value) < _EXACT_FLOATS:
        value = int(value)
    return str(value) if type(value) is int else value


def _names(value: Any) -> Any:
    listed = json_in(value) if type(value) is str else value
    return list(map(_name, listed)) if type(listed) is list else value


def _number(value: Any) -> Any:
    if type(value) is dict:
        return variable_scale_decimal(value)
    if type(value) is bool:
        return int(value)
    if type(value) is not str or len(value) > _LONGEST_NUMBER:
        return value
    text = _CURRENCY.sub(r"\1", value.strip())
    for spelling, thousands, mark in _SPELLINGS:
        if spelling.fullmatch(text):
            return float(text.replace(thousands, "").replace(mark, "."))
    return _WORDS.get(text.lower(), value)


def _propensity(value: Any) -> Any:
    """A reward has no such words for missing: a click with no `reward` would count as 1."""
    return None if type(value) is str and value.lower() in _MISSING else _number(value)


_READERS: dict[str, Callable[[Any], Any]] = {
    "reward": _number,
    "propensity": _propensity,
    "age": _number,
    "arms": _names,
    "exclude": _names,
}
