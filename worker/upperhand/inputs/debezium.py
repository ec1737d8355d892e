"""Decimals as Debezium and Kafka Connect write them: the digits as an integer, in base64."""

from base64 import b64decode
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec

from upperhand.inputs.checks import Unusable, decode_one

_MOST_SCALE = 100
_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_MARK = _DECIMAL.encode()
_LONGEST = 64


class _Envelope(msgspec.Struct):
    """A message that Kafka Connect wrote with its schema beside the `payload`."""

    schema: msgspec.Raw


class _Field(msgspec.Struct):
    """A part of a Kafka Connect schema."""

    field: str = "payload"
    name: str | None = None
    parameters: dict[str, str] = {}
    fields: list["_Field"] = []


_ENVELOPE, _SCHEMA = msgspec.json.Decoder(_Envelope), msgspec.json.Decoder(_Field)


def decimal(value: Any, scale: Any) -> Any:
    """The number, or the value unchanged if it is not such a decimal."""
    if type(value) is not str or not 0 < len(value) <= _LONGEST:
        return value
    try:
        digits, places = int.from_bytes(b64decode(value, validate=True), signed=True), int(scale)
    except (ValueError, TypeError):
        return value
    if abs(places) > _MOST_SCALE:
        return value
    if places <= 0:
        return digits * 10**-places
    whole, rest = divmod(digits, 10**places)
    return digits / 10**places if rest else whole


def variable_scale_decimal(value: dict[str, Any]) -> Any:
    """Reads `{"scale": 2, "value": "B88="}`, and returns any other object unchanged."""
    number = decimal(value.get("value"), value.get("scale"))
    return number if type(value.get("value")) is str and type(number) is not str else value


def scales_in(message: bytes) -> Mapping[str, str]:
    """By path, the scale of each decimal that the message's own schema declares."""
    if _MARK not in message:
        return {}
    try:
        return _scales(bytes(decode_one(_ENVELOPE, message).schema))
    except Unusable:
        return {}


@lru_cache(16)
def _scales(schema: bytes) -> dict[str, str]:
    scales, unvisited = {}, [("payload", decode_one(_SCHEMA, schema))]
    while unvisited:
        path, part = unvisited.pop()
        if part.name == _DECIMAL:
            scales[path] = part.parameters.get("scale", "0")
        if len(path) < 1000:  # Longer ones could multiply a message's size many times.
            unvisited += [(f"{path}.{inner.field}", inner) for inner in part.fields]
    return scales
