"""Makes one message out of an event, by the paths of one of the `inputs`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from upperhand.config import Input
from upperhand.inputs import debezium
from upperhand.inputs.checks import DECODING_ERRORS, Unusable
from upperhand.inputs.paths import Getter, json_in
from upperhand.inputs.values import holds_long_integer, leniently
from upperhand.messages import MESSAGE_TYPES, Message
from upperhand.runtime import limits

# Protobuf sends 0 for a number that was never set. In these fields, 0 can mean nothing else.
_NEVER_ZERO = ("id", "user", "propensity", "reward_id", "position", "count")
_SPELLED_AS_TEXT = {"position", "count", "positions", "slate"}


class InputReader:
    """One of the `inputs`: whether an event matches it, and the message that the event makes."""

    def __init__(self, source: Input, getter: Callable[[str, bool], Getter]) -> None:
        self._source, self._paths, self._type = source, source.paths, MESSAGE_TYPES[source.kind]
        getters = {
            field: _first([getter(path, field in _NEVER_ZERO) for path in paths])
            for field, paths in self._paths.items()
        }
        keys = {f.removeprefix("context."): getters.pop(f) for f in self._paths if "." in f}
        if keys or "context" in getters:
            getters["context"] = _context(getters.get("context"), keys)
        for field in getters.keys() & _SPELLED_AS_TEXT:
            getters[field] = _from_text(getters[field])
        self._fields = list(getters.items())
        self._fixed = {} if source.experiment is None else {"experiment": source.experiment}
        self._filters = [
            (getter(path, False), wanted if isinstance(wanted, list) else [wanted])
            for path, wanted in source.where.items()
        ]
        self._needed = [getter(path, True) for path in source.having]
        self._getter = getter
        self._may_have_schema = any(path.startswith("payload.") for path in source.all_paths)

    def matches(self, document: Any) -> bool:
        for get, wanted in self._filters:  # A generator would cost more than the test.
            if get(document) not in wanted:
                return False
        return not self._needed or all(get(document) not in (None, "") for get in self._needed)

    def read(self, document: Any, written: bytes) -> Message:
        values: dict[str, Any] = self._fixed.copy()
        for field, get in self._fields:
            if (value := get(document)) is not None:
                values[field] = value
        if self._may_have_schema and (scales := debezium.scales_in(written)):
            self._read_decimals(document, values, scales)
        if len(written) > limits.NAME_LENGTH and holds_long_integer(values.values()):
            return self._read_leniently(values)
        try:
            return msgspec.convert(values, self._type)
        except DECODING_ERRORS:
            return self._read_leniently(values)

    def _read_decimals(
        self, document: Any, values: dict[str, Any], scales: Mapping[str, str]
    ) -> None:
        for field, paths in self._paths.items():
            own, key = (values.get("context", {}), field[8:]) if "." in field else (values, field)
            for path in paths:
                if (
                    path in scales
                    and key in own
                    and own[key] == self._getter(path, False)(document)
                ):
                    own[key] = debezium.decimal(own[key], scales[path])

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
            mapped = ", ".join(
                f"{f} from {' or '.join(paths)}" for f, paths in source.fields.items()
            )
            raise Unusable("malformed", f"as a {source.kind} ({mapped}): {error}") from None


def _first(getters: Sequence[Getter]) -> Getter:
    if len(getters) == 1:
        return getters[0]

    def get(document: Any) -> Any:
        for one in getters:
            if (value := one(document)) is not None and value != "":
                return value
        return None

    return get


def _context(whole: Getter | None, keys: dict[str, Getter]) -> Getter:
    """Of an object that is mapped whole, only what a context can hold is kept."""

    def get(document: Any) -> Any:
        found = whole(document) if whole else None
        found = json_in(found) if type(found) is str else found
        context = {k: v for k, v in found.items() if _is_flat(v)} if type(found) is dict else {}
        for key, one in keys.items():
            if (value := one(document)) is not None:
                context[key] = value
        return context or None

    return get


def _is_flat(value: Any) -> bool:
    if type(value) is list:
        return all(type(item) in (str, int) for item in value)
    return type(value) in (str, int, float, bool)


def _from_text(get: Getter) -> Getter:
    """Text that is not JSON stays as it is, to be rejected if the experiment reads the field."""

    def parsed(document: Any) -> Any:
        value = get(document)
        if type(value) is str and (found := json_in(value)) is not None:
            value = found
        return int(value) if type(value) is float and value.is_integer() else value

    return parsed
