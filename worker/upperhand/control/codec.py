"""Turns control records into Kafka's keys and values, and back.

A key is a JSON array, such as ["arm", "banner", "a"]. A value is a JSON object with the record's
other fields and `format`. A value that is too large goes first as `Part` records, and its own key
then gets a value that only points to them.
"""

import logging
import secrets
from typing import Any

import msgspec

from upperhand.control.records import FORMAT, RECORD_TYPES, ControlRecord, Key, Part
from upperhand.runtime.errors import BadInput
from upperhand.streaming.runs import Record

_PART_BYTES = 360 * 1024  # as base64 this stays under half of Kafka's default limit
_WRITE_TIME = 3600 * 1000  # a younger part may belong to a write that is still under way

log = logging.getLogger(__name__)


def encode_key(key: Key) -> bytes:
    return msgspec.json.encode(key)


def encode(record: ControlRecord) -> list[tuple[bytes, bytes]]:
    """The Kafka records to write, in order."""
    fields = msgspec.to_builtins(record)
    own = {name: value for name, value in fields.items() if name not in record.KEY_FIELDS}
    key, value = encode_key(record.key), msgspec.json.encode({"format": FORMAT} | own)
    if len(value) <= _PART_BYTES or isinstance(record, Part):
        return [(key, value)]
    whole, starts = secrets.token_hex(16), range(0, len(value), _PART_BYTES)
    parts = [Part(whole, n, value[start : start + _PART_BYTES]) for n, start in enumerate(starts)]
    pointer = msgspec.json.encode({"format": FORMAT, "parts": [whole, len(parts)]})
    return [*(pair for part in parts for pair in encode(part)), (key, pointer)]


class Decoder:
    """Decodes the topic's records in order, and joins the values that came in parts."""

    def __init__(self) -> None:
        self._part_times: dict[Key, int] = {}
        self._unjoined: dict[Key, bytes] = {}
        self._wholes: dict[Key, str] = {}

    def decode(self, stored: Record) -> tuple[Key, ControlRecord | None] | None:
        """A key and its record, which is None for a deletion. Returns None for what is skipped."""
        try:
            key = msgspec.json.decode(stored.key or b"", type=Key)
            if key[0] not in RECORD_TYPES:
                return None
            record = self._record(key, stored.value)
        except (msgspec.DecodeError, ValueError, LookupError, RecursionError) as error:
            log.warning("skipped offset %d of the control topic: %s", stored.offset, error)
            return None
        if key[0] != Part.TAG:
            return key, record
        if isinstance(record, Part):
            self._part_times[key], self._unjoined[key] = stored.timestamp, record.data
        else:
            self._part_times.pop(key, None)
            self._unjoined.pop(key, None)
        return None

    def unused_parts(self, now_ms: int) -> list[Key]:
        """The keys of parts whose record was replaced, or whose writer died."""
        used, limit = set(self._wholes.values()), now_ms - _WRITE_TIME
        return [k for k, time in self._part_times.items() if k[1] not in used and time < limit]

    def _record(self, key: Key, value: bytes | None) -> ControlRecord | None:
        if value is None:
            self._wholes.pop(key, None)
            return None
        fields, whole = _fields(key, value), ""
        if "parts" in fields:
            whole, count = msgspec.convert(fields["parts"], tuple[str, int])
            parts = (self._unjoined.pop((Part.TAG, whole, str(n))) for n in range(count))
            fields = _fields(key, b"".join(parts))
        record_type = RECORD_TYPES[key[0]]
        fields |= zip(record_type.KEY_FIELDS, key[1:], strict=True)
        record = msgspec.convert(fields, record_type, strict=False)
        if record.key != key:
            raise ValueError("its key spells a number in an unusual way")
        self._wholes.pop(key, None)
        if whole:
            self._wholes[key] = whole
        return record


def _fields(key: Key, value: bytes) -> dict[str, Any]:
    fields = msgspec.json.decode(value, type=dict[str, Any])
    if isinstance(version := fields.get("format"), int) and version > FORMAT:
        raise BadInput(
            f"the control topic's {key[0]} record has format version {version}, and this release "
            f"reads up to {FORMAT}: upgrade Upperhand"
        )
    return fields
