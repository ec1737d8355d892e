"""The entries on existing topics."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from upperhand.config.kafka import Kafka
from upperhand.config.values import FieldPath, Name, Section, TopicName
from upperhand.messages import MESSAGE_TYPES
from upperhand.runtime import limits

# An event may have a `context` or a `position` of its own design, so the others must be mapped.
_FOUND_UNMAPPED = (
    *("experiment", "id", "user", "arm", "arms", "exclude", "propensity", "reward", "reward_id"),
)
FieldPaths = Annotated[
    list[FieldPath],
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    Field(min_length=1, max_length=16),
]


class Input(Section):
    """An `[[inputs]]` entry: how to read one type of message from an existing topic."""

    kind: Literal["request", "impression", "reward"] = Field(description="What the messages are.")
    topic: TopicName = Field(description="An existing topic.")
    format: Literal["json", "avro", "protobuf", "tsv"] = Field(
        "json", description="Of the topic. `avro` and `protobuf` need `kafka.schema_registry`."
    )
    experiment: Name | None = Field(None, description="The experiment of every message.")
    where: dict[FieldPath, bool | int | str | list[int | str]] = Field(
        {}, description='Read only messages with these values: `{ "event.type" = "click" }`.'
    )
    having: list[FieldPath] = Field(
        [], description="Read only messages that have a value at each of these paths."
    )
    fields: dict[str, FieldPaths] = Field(
        {}, description='Where each field is found: `{ id = "context.decision" }`.'
    )
    decimal_scale: int | None = Field(
        None,
        ge=0,
        le=100,
        description="The decimal places of a reward that Debezium writes in base64 with no schema.",
    )
    start: Literal["end", "beginning"] | None = Field(
        None,
        description="Where a new input starts to read: `end` or `beginning`. "
        "Default: the end for requests, else the beginning.",
    )

    @property
    def starts_at_end(self) -> bool:
        """Old requests would log pulls for arms that nobody saw, so they are skipped by default."""
        return self.kind == "request" if self.start is None else self.start == "end"

    @property
    def needs_registry(self) -> bool:
        return self.format in ("avro", "protobuf")

    @property
    def paths(self) -> dict[str, list[str]]:
        """Where each field is looked for, in order."""
        fields = MESSAGE_TYPES[self.kind].__struct_fields__
        paths = {field: [field] for field in fields if field in _FOUND_UNMAPPED} | self.fields
        if self.experiment is not None:
            del paths["experiment"]
        return paths

    @property
    def all_paths(self) -> list[str]:
        return [
            *self.where,
            *self.having,
            *(path for paths in self.paths.values() for path in paths),
        ]

    @field_validator("fields", "where", mode="before")
    @classmethod
    def _join_dotted_keys(cls, table: object) -> object:
        """TOML reads `context.page = "url"`, without quotes, as a table in a table."""
        if not isinstance(table, dict):
            return table
        joined: dict[str, object] = {}
        for key, value in table.items():
            if isinstance(inner := cls._join_dotted_keys(value), dict) and inner:
                joined |= {f"{key}.{below}": found for below, found in inner.items()}
            else:
                joined[key] = value
        return joined

    @model_validator(mode="after")
    def _maps_known_fields(self) -> Self:
        fields = set(MESSAGE_TYPES[self.kind].__struct_fields__)
        keys = {name for name in self.fields if re.fullmatch(r"context\..+", name, re.DOTALL)}
        if len(keys) > limits.CONTEXT_KEYS:
            raise ValueError(f"fields has more than {limits.CONTEXT_KEYS} keys of context")
        if unknown := sorted(
            self.fields.keys() - fields - (keys if "context" in fields else set())
        ):
            known = ", ".join(sorted(fields))
            raise ValueError(f"fields.{unknown[0]} is not a field of the {self.kind}: use {known}")
        if self.decimal_scale is not None and self.kind != "reward":
            raise ValueError("decimal_scale applies to rewards only")
        return self


def check_formats(inputs: Sequence[Input], kafka: Kafka) -> None:
    formats: dict[str, str] = {}
    for index, source in enumerate(inputs):
        if source.needs_registry and not kafka.schema_registry:
            raise ValueError(f"inputs.{index}.format: {source.format} needs kafka.schema_registry")
        if (first := formats.setdefault(source.topic, source.format)) != source.format:
            raise ValueError(
                f"inputs.{index}.format: an earlier input has {source.topic} as {first}"
            )
