"""Reads an existing topic whose events name their schema in a registry."""

from collections.abc import Sequence

from upperhand.config import Input
from upperhand.inputs import framing
from upperhand.inputs.checks import Unusable, check_size
from upperhand.inputs.mapping import LayoutMapping
from upperhand.inputs.schemas import Schemas
from upperhand.messages import Message
from upperhand.streaming.runs import Record
from upperhand.streaming.schema_registry import SchemaRegistry

_MOST_PREFIXES = 4096


class FramedMapping:
    """All the `inputs` of one Avro or Protobuf topic. Each schema gets a mapping of its own."""

    def __init__(self, sources: Sequence[Input], registry: SchemaRegistry) -> None:
        self._sources, format_ = sources, sources[0].format
        keys = {step for source in sources for path in source.all_paths for step in path.split(".")}
        self.schemas = Schemas(registry, format_, keys)
        self._start_of = framing.avro_start if format_ == "avro" else framing.protobuf_start
        self._by_prefix: dict[bytes, LayoutMapping] = {}

    def read(self, value: bytes) -> list[Message]:
        """The event's schema must be settled. Raises `Unusable`."""
        mapping, body = self._open(value)
        return mapping.read(body)

    def as_json(self, value: bytes) -> bytes:
        mapping, body = self._open(value)
        return mapping.as_json(body)

    def _open(self, value: bytes) -> tuple[LayoutMapping, bytes]:
        check_size(value)
        if len(value) < framing.ID_END or value[0]:
            raise Unusable(
                "malformed", "the message does not begin with a schema registry's prefix"
            )
        start = self._start_of(value)
        if not (mapping := self._by_prefix.get(prefix := value[:start])):
            schema = self.schemas.get(int.from_bytes(value[1 : framing.ID_END]))
            mapping = LayoutMapping(self._sources, schema.layout(prefix))
            # One type has many spellings, which must not fill the memory.
            if len(self._by_prefix) >= _MOST_PREFIXES:
                self._by_prefix.clear()
            self._by_prefix[prefix] = mapping
        return mapping, value[start:]


def schema_ids(records: Sequence[Record]) -> list[int]:
    """Each id once, in the order in which the records name them."""
    prefixes = dict.fromkeys([(record.value or b"")[: framing.ID_END] for record in records])
    return [found for found in map(framing.schema_id_of, prefixes) if found is not None]
