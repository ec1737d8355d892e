"""Reads requests, impressions and rewards out of the messages of an existing topic."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import msgspec

from upperhand.config import Input
from upperhand.inputs.checks import DECODING_ERRORS, Unusable, decode_one
from upperhand.messages import KINDS, Message

_Getter = Callable[[Any], Any]


class TopicMapping:
    """All the `inputs` of one topic. A message is decoded once, for the paths that they use."""

    def __init__(self, sources: Sequence[Input]) -> None:
        paths = [path for source in sources for path in (*source.where, *_paths(source).values())]
        self._names: dict[str, str] = {}
        self._strict = msgspec.json.Decoder(self._shape(path.split(".") for path in paths))
        self._loose = msgspec.json.Decoder(dict[str, Any])
        self._by_attribute = [_Source(source, self._attribute) for source in sources]
        self._by_key = [_Source(source, dig) for source in sources]

    def read(self, value: bytes | None) -> list[Message]:
        """Empty if no input's `where` matches. Raises `Unusable`."""
        try:
            document, sources = decode_one(self._strict, value), self._by_attribute
        except Unusable:
            # Another kind of event may have a number or null where ours has an object.
            document, sources = decode_one(self._loose, value), self._by_key
        return [source.read(document) for source in sources if source.matches(document)]

    def _attribute(self, path: str) -> _Getter:
        return attrgetter(".".join(self._names.get(step, step) for step in path.split(".")))

    def _shape(self, paths: Iterable[list[str]]) -> Any:
        """A type with just these paths, each None when it is absent."""
        below: dict[str, list[list[str]]] = {}
        for first, *rest in paths:
            below.setdefault(first, []).extend([rest] if rest else [])
        fields = []
        for key, rests in below.items():
            inner = self._shape(rests) if rests else Any
            name = self._names.setdefault(key, f"field{len(self._names)}")
            fields.append(
                (name, inner, msgspec.field(name=key, default=inner() if rests else None))
            )
        return msgspec.defstruct("Shape", fields, frozen=True, gc=False)


class _Source:
    def __init__(self, source: Input, getter: Callable[[str], _Getter]) -> None:
        self._source, self._kind = source, KINDS[source.kind]
        self._fields = [(field, getter(path)) for field, path in _paths(source).items()]
        self._fixed = {} if source.experiment is None else {"experiment": source.experiment}
        self._filters = [
            (getter(path), wanted if isinstance(wanted, list) else [wanted])
            for path, wanted in source.where.items()
        ]

    def matches(self, document: Any) -> bool:
        for get, wanted in self._filters:  # noqa: SIM110 (a generator costs more than the test)
            if get(document) not in wanted:
                return False
        return True

    def read(self, document: Any) -> Message:
        values = self._fixed.copy()
        for field, get in self._fields:
            if (value := get(document)) is not None:
                values[field] = value
        try:
            return msgspec.convert(values, self._kind)
        except DECODING_ERRORS as error:
            mapped = ", ".join(
                f"{field} from {path}" for field, path in self._source.fields.items()
            )
            raise Unusable("malformed", f"as a {self._source.kind} ({mapped}): {error}") from None


def _paths(source: Input) -> dict[str, str]:
    """A field that is not mapped is looked for under its own name."""
    paths = {field: field for field in KINDS[source.kind].__struct_fields__} | source.fields
    if source.experiment is not None:
        del paths["experiment"]
    return paths


def dig(path: str) -> _Getter:
    def get(document: Any) -> Any:
        for step in path.split("."):
            document = document.get(step) if isinstance(document, dict) else None
        return document

    return get
