"""Reads schemas from a registry that has Confluent's API."""

from typing import Any
from urllib.parse import quote

import msgspec

from upperhand.config import Kafka
from upperhand.runtime.errors import Unreachable
from upperhand.streaming.endpoint import Endpoint

# The registry's own codes for a subject, a version and a schema that it does not have. Any other
# 404 may be a proxy's, or come from a wrong URL.
_NOT_FOUND = (40401, 40402, 40403)
_MOST_REFERENCES = 1000


class NoSuchSchema(Exception):
    """The registry answered, and has no such schema."""


class Reference(msgspec.Struct, frozen=True):
    """Another schema, and the name by which a schema refers to it."""

    name: str
    subject: str
    version: int


class Schema(msgspec.Struct, rename={"text": "schema", "format": "schemaType"}):
    """A schema as the registry gives it. For Protobuf, `text` may be a descriptor in base64."""

    text: str
    format: str = "AVRO"
    references: list[Reference] | None = None


class SchemaRegistry:
    """Its calls raise `Unreachable` for every answer that a later call might not get."""

    def __init__(self, kafka: Kafka) -> None:
        assert kafka.schema_registry
        name, password = kafka.schema_registry_username, kafka.schema_registry_password
        account = (name, password.get_secret_value()) if name and password else None
        url = kafka.schema_registry.get_secret_value()
        self._endpoint = Endpoint(url, account, kafka.https_ca_location)
        self.address = self._endpoint.address

    async def formats(self) -> list[str]:
        """Such as `AVRO`."""
        try:
            formats: list[str] = await self._get("/schemas/types", list[str])
        except NoSuchSchema:
            raise self._unreachable("it answered 404") from None
        return formats

    async def schema(self, schema_id: int, *, compiled: bool = False) -> Schema:
        """`compiled` asks for a Protobuf descriptor, which not every registry gives."""
        query = "?format=serialized" * compiled
        schema: Schema = await self._get(f"/schemas/ids/{schema_id}{query}", Schema)
        return schema

    async def referenced_by(self, schema: Schema, *, compiled: bool = False) -> dict[str, str]:
        """By name, the text of all that it needs. Each comes after those that it needs itself."""
        texts: dict[str, str] = {}
        seen: set[str] = set()
        query = "?deleted=true" + "&format=serialized" * compiled

        async def visit(own: Schema) -> None:
            for reference in own.references or ():
                if reference.name not in seen and len(seen) < _MOST_REFERENCES:
                    seen.add(reference.name)
                    subject = quote(reference.subject, safe="")
                    path = f"/subjects/{subject}/versions/{reference.version}{query}"
                    await visit(other := await self._get(path, Schema))
                    texts[reference.name] = other.text

        await visit(schema)
        return texts

    async def _get(self, path: str, answer_type: Any) -> Any:
        try:
            status, answer = await self._endpoint.call(path)
            if status == 200:
                return msgspec.convert(answer, answer_type)
        except ConnectionError as error:
            raise self._unreachable(str(error)) from None
        except msgspec.ValidationError:
            raise self._unreachable("it does not answer as a registry does") from None
        if status == 404 and type(answer) is dict and answer.get("error_code") in _NOT_FOUND:
            raise NoSuchSchema
        advice = {
            401: "; check kafka.schema_registry_username and kafka.schema_registry_password",
            403: "; the account may not read schemas",
            404: "; check the path in kafka.schema_registry",
        }
        raise self._unreachable(f"it answered {status}{advice.get(status, '')}")

    def _unreachable(self, cause: str) -> Unreachable:
        return Unreachable(f"cannot use the schema registry at {self.address}: {cause}")
