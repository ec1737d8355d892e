"""The schemas of one topic's events, each looked up once."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple, Protocol

from upperhand.inputs.checks import Unusable
from upperhand.inputs.layouts import Layout
from upperhand.runtime.errors import Unreachable
from upperhand.runtime.health import health
from upperhand.streaming.schema_registry import NoSuchSchema, SchemaRegistry

REPLICA_LAG = 5.0
"""For this many seconds, a registry that lacks a schema may only be behind another of its nodes."""
RETRY_AFTER = 1.0
# An id that no schema has may be given to the next one, so the registry is asked again.
_UNKNOWN_FOR = 5.0
_MOST_LOOKUPS, _MOST_CALLS, _MOST_REFUSALS = 256, 4, 10_000
DEPENDENCY = "the schema registry"


class Schema(Protocol):
    """A schema that is ready to read with."""

    def layout(self, prefix: bytes) -> Layout:
        """That of the events with this prefix. Raises `Unusable`."""


class _Refusal(NamedTuple):
    """Why the events with some id are rejected, and until when that is taken as known."""

    reason: str
    until: float


class Schemas:
    """An id is settled once the registry has given its schema, or has said that it has none."""

    def __init__(
        self,
        registry: SchemaRegistry,
        format_: str,
        keys: Collection[str],
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self._registry, self._format, self._keys, self._now = registry, format_, keys, now
        self._schemas: dict[int, Schema] = {}
        self._refusals: dict[int, _Refusal] = {}
        self._lookups: dict[int, asyncio.Task[None]] = {}
        self._calls = asyncio.Semaphore(_MOST_CALLS)

    def get(self, schema_id: int) -> Schema:
        """For an id that is settled. Raises `Unusable`."""
        if schema := self._schemas.get(schema_id):
            return schema
        refusal = self._refusals.get(schema_id)
        raise Unusable("malformed", refusal.reason if refusal else _unknown(schema_id))

    def unsettled(self, ids: Iterable[int]) -> list[int]:
        now, refusals = self._now(), self._refusals
        unknown = (one for one in ids if one not in self._schemas)
        return [one for one in unknown if one not in refusals or refusals[one].until < now]

    async def settle(self, ids: Iterable[int]) -> None:
        """Raises `Unreachable`."""
        try:
            async with asyncio.TaskGroup() as group:
                for schema_id in self.unsettled(ids):
                    group.create_task(self._look_up(schema_id))
        except* Unreachable as errors:
            raise errors.exceptions[0] from None

    def start_settling(self, ids: Iterable[int]) -> list[asyncio.Task[None]]:
        """The lookups that this call began. Each goes on, through any outage, until it is done."""
        for schema_id in [one for one, task in self._lookups.items() if task.done()]:
            self._lookups.pop(schema_id).result()
        new = [one for one in self.unsettled(ids) if one not in self._lookups]
        new = new[: _MOST_LOOKUPS - len(self._lookups)]
        self._lookups |= {one: asyncio.create_task(self._persist(one)) for one in new}
        return [self._lookups[one] for one in new]

    async def _persist(self, schema_id: int) -> None:
        seen_by = f"{id(self)}:{schema_id}"
        while True:
            try:
                await self._look_up(schema_id)
            except Unreachable as error:
                health.down(DEPENDENCY, str(error), seen_by)
                await asyncio.sleep(RETRY_AFTER)
            else:
                health.up(DEPENDENCY, seen_by)
                return

    async def _look_up(self, schema_id: int) -> None:
        for wait in (0,) if schema_id in self._refusals else (*[REPLICA_LAG / 5] * 5, 0):
            try:
                async with self._calls:
                    self._schemas[schema_id] = await self._fetch(schema_id)
            except NoSuchSchema:
                await asyncio.sleep(wait)
            except ValueError as error:
                return self._refuse(schema_id, f"schema {schema_id} is unusable: {error}", 3600)
            else:
                return None
        return self._refuse(schema_id, _unknown(schema_id), _UNKNOWN_FOR)

    async def _fetch(self, schema_id: int) -> Schema:
        compiled = self._format == "protobuf"
        schema = await self._registry.schema(schema_id, compiled=compiled)
        if (own := schema.format.lower()) != self._format:
            raise ValueError(f"it is {own}, and the input's format is {self._format}")
        references = await self._registry.referenced_by(schema, compiled=compiled)
        try:
            return await asyncio.to_thread(self._parse, schema.text, references)
        except OSError as error:
            raise Unreachable(f"cannot compile schema {schema_id}: {error}") from None

    def _parse(self, text: str, references: dict[str, str]) -> Schema:
        # Most services need neither library, and so never load them.
        if self._format == "avro":
            from upperhand.inputs.avro import AvroSchema

            return AvroSchema(text, references, self._keys)
        from upperhand.inputs.protobuf import ProtobufSchema

        return ProtobufSchema(text, references)

    def _refuse(self, schema_id: int, reason: str, seconds: float) -> None:
        self._refusals[schema_id] = _Refusal(reason, self._now() + seconds)
        if len(self._refusals) > _MOST_REFUSALS:
            del self._refusals[next(iter(self._refusals))]


def _unknown(schema_id: int) -> str:
    return f"the registry has no schema {schema_id}, or lacks one that it refers to"
