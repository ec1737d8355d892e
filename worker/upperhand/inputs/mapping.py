"""Reads requests, impressions and rewards out of the messages of an existing topic."""

import re
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import msgspec

from upperhand.config import Input
from upperhand.inputs.checks import Unusable, decode_one
from upperhand.inputs.fields import InputReader
from upperhand.inputs.layouts import Layout
from upperhand.inputs.paths import Getter, dig, index_of
from upperhand.messages import Message

# msgspec's structs take no key that JSON has to escape.
_NOT_IN_A_STRUCT = re.compile(r'["\\\x00-\x1f]')


class JsonMapping:
    """All the `inputs` of one topic. A message is decoded once, for the paths that they use."""

    def __init__(self, sources: Sequence[Input]) -> None:
        paths = [path for source in sources for path in source.all_paths]
        self._loose = msgspec.json.Decoder(dict[str, Any])
        self._by_key = [InputReader(source, lambda path, _: dig(path)) for source in sources]
        self._strict: msgspec.json.Decoder[Any] = self._loose
        self._by_attribute = self._by_key
        if not any(map(_NOT_IN_A_STRUCT.search, paths)):
            shape = _Shape(paths)
            self._strict = msgspec.json.Decoder(shape.type)
            self._by_attribute = [InputReader(source, shape.getter) for source in sources]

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

    def as_json(self, value: bytes) -> bytes:
        return value


class LayoutMapping:
    """All the `inputs` of one topic, for the events of one layout that is not JSON."""

    def __init__(self, sources: Sequence[Input], layout: Layout) -> None:
        self._layout, self._decode = layout, layout.decode
        self._sources = [InputReader(source, layout.getter) for source in sources]

    def read(self, body: bytes) -> list[Message]:
        """Empty if no input's `where` matches. Raises `Unusable`."""
        event, messages = self._decode(body), []
        for source in self._sources:
            if source.matches(event):
                messages.append(source.read(event, body))
        return messages

    def as_json(self, body: bytes) -> bytes:
        return msgspec.json.encode(self._layout.plain(self._decode(body)))


class _Shape:
    """A type with just some paths, each None when it is absent. The decoder skips all else."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._attributes: dict[str, str] = {}
        self._leaves: set[tuple[str, ...]] = set()
        self.type = self._struct((), [path.split(".") for path in paths])

    def getter(self, path: str, zero_is_absent: bool) -> Getter:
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
