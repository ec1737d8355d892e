"""Reads requests, impressions and rewards out of the messages of an existing topic."""

import re
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import msgspec

from upperhand.config import Input
from upperhand.inputs import debezium
from upperhand.inputs.checks import DECODING_ERRORS, Unusable, decode_one
from upperhand.inputs.paths import Getter, dig, index_of
from upperhand.inputs.values import holds_long_integer, leniently
from upperhand.messages import MESSAGE_TYPES, Message
from upperhand.runtime import limits

# msgspec's structs take no key that JSON has to escape.
_NOT_IN_A_STRUCT = re.compile(r'["\\\x00-\x1f]')


class TopicMapping:
    """All the `inputs` of one topic. A message is decoded once, for the paths that they use."""

    def __init__(self, sources: Sequence[Input]) -> None:
        paths = [path for source in sources for path in (*source.where, *_paths(source).values())]
        self._loose = msgspec.json.Decoder(dict[str, Any])
        self._by_key = [_InputReader(source, dig) for source in sources]
        self._strict: msgspec.json.Decoder[Any] = self._loose
        self._by_attribute = self._by_key
        if not any(map(_NOT_IN_A_STRUCT.search, paths)):
            shape = _Shape(paths)
            self._strict = msgspec.json.Decoder(shape.type)
            self._by_attribute = [_InputReader(source, shape.getter) for source in sources]

    def read(self, value: bytes) -> list[Message]:
        """Empty if no input's `where` matches. Raises `Unusable`."""
        try:
            document, sources = decode_one(self._strict, value), self._by_attribute
        except Unusable:
            # Where the shape has an object, this event may have null, a number or JSON in a string.
            document, sources = decode_one(self._loose, value), self._by_key
        messages = []
        for source in sources:  # Before Python 3.12, a comprehension costs a call.
            if source.matches(document):
                messages.append(source.read(document, value))
        return messages


class _Shape:
    """A type with just some paths, each None when it is absent. The decoder skips all else."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._attributes: dict[str, str] = {}
        self._leaves: set[tuple[str, ...]] = set()
        self.type = self._struct((), [path.split(".") for path in paths])

    def getter(self, path: str) -> Getter:
        steps = tuple(path.split("."))
        depth = next(n for n in range(1, len(steps) + 1) if steps[:n] in self._leaves)
        leaf = attrgetter(".".join(self._attributes[step] for step in steps[:depth]))
        if depth == len(steps):
            return leaf
        below = dig(".".join(steps[depth:]))
        return lambda document: below(leaf(document))

    def _struct(self, above: tuple[str, ...], paths: list[list[str]]) -> Any:
        below: dict[str, list[list[str]]] = {}
        for first, *rest in paths:
            below.setdefault(first, []).append(rest)
        fields: list[Any] = []
        for key, rests in below.items():
            name = self._attributes.setdefault(key, f"field{len(self._attributes)}")
            # A value that is wanted whole, or that may be a list, is decoded whole.
            if any(not rest or index_of(rest[0]) is not None for rest in rests):
                self._leaves.add((*above, key))
                fields.append((name, Any, msgspec.field(name=key, default=None)))
            else:
                inner = self._struct((*above, key), rests)
                fields.append((name, inner, msgspec.field(name=key, default=inner())))
        return msgspec.defstruct("Shape", fields, frozen=True, gc=False)


class _InputReader:
    """One of the `inputs`: whether an event matches it, and the message that the event makes."""

    def __init__(self, source: Input, getter: Callable[[str], Getter]) -> None:
        self._source, self._paths = source, _paths(source)
        self._type = MESSAGE_TYPES[source.kind]
        self._fields = [(field, getter(path)) for field, path in self._paths.items()]
        self._fixed = {} if source.experiment is None else {"experiment": source.experiment}
        self._filters = [
            (getter(path), wanted if isinstance(wanted, list) else [wanted])
            for path, wanted in source.where.items()
        ]
        self._may_have_schema = any(path.startswith("payload.") for path in self._paths.values())

    def matches(self, document: Any) -> bool:
        for get, wanted in self._filters:  # noqa: SIM110 (a generator costs more than the test)
            if get(document) not in wanted:
                return False
        return True

    def read(self, document: Any, event: bytes) -> Message:
        values: dict[str, Any] = self._fixed.copy()
        for field, get in self._fields:
            if (value := get(document)) is not None:
                values[field] = value
        if self._may_have_schema and (scales := debezium.scales_in(event)):
            for field, path in self._paths.items():
                if field in values and path in scales:
                    values[field] = debezium.decimal(values[field], scales[path])
        if len(event) > limits.NAME_LENGTH and holds_long_integer(values.values()):
            return self._read_leniently(values)
        try:
            return msgspec.convert(values, self._type)
        except DECODING_ERRORS:
            return self._read_leniently(values)

    def _read_leniently(self, values: dict[str, Any]) -> Message:
        source = self._source
        # Many events have a `user` of their own design, and a message is still right without one.
        if "user" not in source.fields and type(values.get("user")) in (dict, list, bool):
            del values["user"]
        if source.decimal_scale is not None and "reward" in values:
            values["reward"] = debezium.decimal(values["reward"], source.decimal_scale)
        try:
            return leniently(values, self._type)  # type: ignore[type-var]
        except Unusable as error:
            mapped = ", ".join(f"{field} from {path}" for field, path in source.fields.items())
            raise Unusable("malformed", f"as a {source.kind} ({mapped}): {error}") from None


def _paths(source: Input) -> dict[str, str]:
    """A field that is not mapped is looked for under its own name."""
    paths = {field: field for field in MESSAGE_TYPES[source.kind].__struct_fields__} | source.fields
    if source.experiment is not None:
        del paths["experiment"]
    return paths
