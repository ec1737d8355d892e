"""Avro events, read by fastavro with the schema that each was written with."""

from base64 import b64encode
from collections.abc import Collection, Mapping
from io import BytesIO
from typing import Any
from uuid import UUID

import fastavro
import msgspec
from fastavro import _read_py
from fastavro.read import LOGICAL_READERS

from upperhand.inputs import debezium
from upperhand.inputs.checks import Unusable
from upperhand.inputs.layouts import as_written
from upperhand.inputs.paths import Getter, dig

_AS_JSON = "upperhand"
"""A logical type of our own, for the values that JSON would hold in another way."""


class AvroSchema:
    """One writer's schema. `keys` are the steps of the paths that will be asked for."""

    def __init__(self, text: str, references: Mapping[str, str], keys: Collection[str]) -> None:
        """Raises `ValueError` for a schema that cannot be used."""
        rewriter, named = _Rewriter(keys), dict[str, Any]()
        try:
            for other in references.values():
                fastavro.parse_schema(rewriter.rewrite(msgspec.json.decode(other)), named)
            # Only a record keeps what it refers to, and a topic's schema may be a union.
            fields = [{"name": "event", "type": rewriter.rewrite(msgspec.json.decode(text))}]
            outer = {"type": "record", "name": "UpperhandOuterRecord", "fields": fields}
            self._schema = fastavro.parse_schema(outer, named)
        except Exception as error:  # fastavro's errors have no common base.
            raise ValueError(f"{type(error).__name__}: {error}") from None
        # The compiled reader has no limit on depth, so a deep event would overflow the stack.
        self._read = (_read_py if rewriter.is_recursive else fastavro).schemaless_reader

    def layout(self, prefix: bytes) -> "AvroSchema":
        return self

    def decode(self, body: bytes) -> Any:
        stream = BytesIO(body)
        try:
            outer: Any = self._read(stream, self._schema)
        except Exception as error:
            cause = type(error).__name__
            raise Unusable("malformed", f"the message does not fit its schema: {cause}") from None
        if stream.tell() < len(body):
            raise Unusable("malformed", "the message is longer than its schema says")
        return outer["event"]

    def getter(self, path: str, zero_is_absent: bool) -> Getter:
        return dig(path)

    def plain(self, event: Any) -> Any:
        return event


class _Rewriter:
    """Makes a schema that reads the same bytes into the values that JSON has.

    Times stay numbers, which is faster, and no date is then too large to read.
    """

    def __init__(self, keys: Collection[str]) -> None:
        self._keys = keys
        self._enclosing: list[str] = []
        self._empty = {"null"}
        """The types that take no bytes."""
        self._lists_of_nothing = 0
        self.is_recursive = False

    def rewrite(self, schema: Any, is_wanted: bool = True) -> Any:
        if type(schema) is list:
            return [self.rewrite(branch, is_wanted) for branch in schema]
        if type(schema) is str:
            self.is_recursive |= _short(schema) in self._enclosing
            return self.rewrite({"type": schema}, is_wanted) if schema in _UNLIKE_JSON else schema
        own, kind = dict(schema), schema["type"]
        own["as"] = own.pop("logicalType", None)
        if kind in ("record", "error"):
            self._enclosing.append(_short(own["name"]))
            own["fields"] = [self._field(field, own["fields"]) for field in own["fields"]]
            if all(self._is_empty(field["type"]) for field in own["fields"]):
                self._empty.add(self._enclosing[-1])
            self._enclosing.pop()
        elif kind == "array":
            own["items"] = self._items(self.rewrite(own["items"], is_wanted))
        elif kind == "map":
            own["values"] = self.rewrite(own["values"], is_wanted)
        elif kind == "fixed" or (kind in _UNLIKE_JSON and (is_wanted or kind == "bytes")):
            own["logicalType"] = _AS_JSON
            if own.get("size") == 0:
                self._empty.add(_short(own["name"]))
        elif kind != "enum":
            return kind if kind in _UNLIKE_JSON else self.rewrite(kind, is_wanted)
        return own

    def _field(self, field: dict[str, Any], siblings: list[dict[str, Any]]) -> dict[str, Any]:
        """A field that was renamed is still found by the name that its `aliases` recall."""
        taken = {sibling["name"] for sibling in siblings}
        names = [field["name"], *(old for old in field.get("aliases", ()) if old not in taken)]
        name = next((name for name in names if name in self._keys), None)
        return {"name": name or names[0], "type": self.rewrite(field["type"], name is not None)}

    def _items(self, items: Any) -> Any:
        """Ten bytes could ask for 2⁶⁰ items of no size, so such a list may only be empty."""
        if not self._is_empty(items):
            return items
        self._lists_of_nothing += 1
        never = {"type": "enum", "name": f"UpperhandNothing{self._lists_of_nothing}", "symbols": []}
        fields = [{"name": "item", "type": items}, {"name": "never", "type": never}]
        return {"type": "record", "name": f"{never['name']}Item", "fields": fields}

    def _is_empty(self, schema: Any) -> bool:
        name = schema.get("name", "") if type(schema) is dict else schema
        return type(name) is str and _short(name) in self._empty


_UNLIKE_JSON = ("bytes", "float")


def _short(name: str) -> str:
    return name.rpartition(".")[2]


def _binary(data: bytes, schema: Any, _: Any) -> Any:
    if schema.get("as") == "uuid" and len(data) == 16:
        return str(UUID(bytes=data))
    text = b64encode(data).decode()
    return debezium.decimal(text, schema.get("scale", 0)) if schema.get("as") == "decimal" else text


LOGICAL_READERS[f"bytes-{_AS_JSON}"] = LOGICAL_READERS[f"fixed-{_AS_JSON}"] = _binary
LOGICAL_READERS[f"float-{_AS_JSON}"] = lambda single, *_: as_written(single)
