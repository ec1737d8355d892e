"""Protobuf events. A path is resolved once for each schema, and only its value is converted."""

from base64 import b64encode
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from upperhand.inputs import debezium
from upperhand.inputs.checks import Unusable
from upperhand.inputs.framing import message_indexes
from upperhand.inputs.layouts import as_written
from upperhand.inputs.paths import Getter, dig
from upperhand.inputs.protoc import compile_schema

_WRAPPED = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
_JSON_TYPES = tuple(f"google.protobuf.{name}" for name in ("Struct", "ListValue", "Value"))


class ProtobufSchema:
    """One file of message types. An event's prefix says which of them it has."""

    def __init__(self, text: str, references: Mapping[str, str]) -> None:
        self._file = compile_schema(text, references)
        self._declared = FileDescriptorProto.FromString(self._file.serialized_pb)

    def layout(self, prefix: bytes) -> "ProtobufLayout":
        """Raises `Unusable`."""
        names, choices = [self._declared.package], list(self._declared.message_type)
        for index in message_indexes(prefix)[0]:
            if not 0 <= index < len(choices):
                raise Unusable("malformed", "its prefix names a type that its schema does not have")
            names.append(choices[index].name)
            choices = list(choices[index].nested_type)
        return ProtobufLayout(self._file.pool.FindMessageTypeByName(".".join(filter(None, names))))


class ProtobufLayout:
    """One message type."""

    def __init__(self, descriptor: Any) -> None:
        self._descriptor, self._parse = descriptor, GetMessageClass(descriptor).FromString

    def decode(self, body: bytes) -> Any:
        try:
            return self._parse(body)
        except DecodeError:
            raise Unusable("malformed", "the message does not fit its schema") from None

    def getter(self, path: str, zero_is_absent: bool) -> Getter:
        return _getter(self._descriptor, path.split("."), zero_is_absent)

    def plain(self, event: Any) -> Any:
        return _message(event)


def _getter(descriptor: Any, steps: list[str], zero_is_absent: bool) -> Getter:
    """It follows fields for as long as it can, and then goes on as through JSON."""
    fields: list[Any] = []
    while steps and descriptor and descriptor.full_name not in _JSON_TYPES:
        if not (field := _field_named(descriptor, steps[0])):
            if descriptor.full_name in _MEANINGS:
                break
            return lambda _: None
        fields.append(field)
        steps, descriptor = steps[1:], None if field.is_repeated else field.message_type
    if not fields:
        return _then(_message, steps)
    last, value_of = fields[-1], attrgetter(".".join(field.name for field in fields))
    if steps and _is_map(last) and _has_text_keys(last):
        key, entry = steps[0], _then(_converter(_values_of(last)), steps[1:])
        # Looking up a key that a map lacks would add it.
        return lambda event: entry(found[key]) if key in (found := value_of(event)) else None

    convert = _then(_whole(last), steps)
    if last.is_repeated:
        return lambda event: convert(found) if (found := value_of(event)) else None
    if last.has_presence:
        return lambda event: convert(value_of(event)) if _is_set(event, fields) else None
    if zero_is_absent or last.type in (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES):
        if convert is _same:
            return lambda event: value_of(event) or None
        return lambda event: convert(found) if (found := value_of(event)) else None
    above = fields[:-1]
    return lambda e: convert(found) if (found := value_of(e)) or _is_set(e, above) else None


def _field_named(descriptor: Any, name: str) -> Any:
    """By its own name, or by the one that it has in JSON."""
    alike = (field for field in descriptor.fields if field.json_name == name)
    return descriptor.fields_by_name.get(name) or next(alike, None)


def _is_set(message: Any, fields: list[Any]) -> bool:
    for field in fields:
        if not message.HasField(name := field.name):
            return False
        message = getattr(message, name)
    return True


def _then(convert: Getter, steps: list[str]) -> Getter:
    if not steps:
        return convert
    below = dig(".".join(steps))
    return lambda value: below(convert(value))


def _is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _has_text_keys(field: Any) -> bool:
    return bool(field.message_type.fields_by_name["key"].type == FieldDescriptor.TYPE_STRING)


def _values_of(field: Any) -> Any:
    return field.message_type.fields_by_name["value"]


def _whole(field: Any) -> Getter:
    """What turns all that a field holds into the values that JSON has."""
    if _is_map(field):
        convert = _converter(_values_of(field))
        return lambda entries: {str(key): convert(value) for key, value in entries.items()}
    one = _converter(field)
    return (lambda values: list(map(one, values))) if field.is_repeated else one


def _converter(field: Any) -> Getter:
    if field.enum_type:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}
        return lambda number: names.get(number, number)
    if field.message_type:
        return _message
    return _SCALARS.get(field.type, _same)


def _same(value: Any) -> Any:
    return value


def _base64(value: bytes) -> str:
    return b64encode(value).decode()


def _message(message: Any) -> Any:
    if meaning := _MEANINGS.get(message.DESCRIPTOR.full_name):
        return meaning(message)
    present = (
        field
        for field in message.DESCRIPTOR.fields
        if not field.has_presence or message.HasField(field.name)
    )
    return {field.name: _whole(field)(getattr(message, field.name)) for field in present}


def _only_field(message: Any) -> Any:
    field = message.DESCRIPTOR.fields[0]
    return _whole(field)(getattr(message, field.name))


def _json_value(message: Any) -> Any:
    for field, value in message.ListFields():
        return None if field.enum_type else _converter(field)(value)
    return None


_SCALARS: dict[int, Getter] = {
    FieldDescriptor.TYPE_BYTES: _base64,
    FieldDescriptor.TYPE_FLOAT: as_written,
}
# These types stand for a plain value.
_MEANINGS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys((f"google.protobuf.{name}Value" for name in (*_WRAPPED, "List")), _only_field),
    "google.protobuf.Struct": _only_field,
    "google.protobuf.Value": _json_value,
    "google.type.Decimal": _only_field,
    "google.type.Money": lambda money: (money.units * 10**9 + money.nanos) / 10**9,
    "confluent.type.Decimal": lambda one: debezium.decimal(_base64(one.value or b"\0"), one.scale),
}
