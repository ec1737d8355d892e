"""The entries on existing topics."""

from typing import Literal, Self

from pydantic import Field, model_validator

from upperhand.config.values import FieldPath, Name, Section, TopicName
from upperhand.messages import MESSAGE_TYPES


class Input(Section):
    """An `[[inputs]]` entry: how to read one type of message from an existing topic."""

    kind: Literal["request", "impression", "reward"] = Field(description="What the messages are.")
    topic: TopicName = Field(description="An existing topic.")
    experiment: Name | None = Field(None, description="The experiment of every message.")
    where: dict[FieldPath, bool | int | str | list[int | str]] = Field(
        {}, description='Read only messages with these values: `{ "event.type" = "click" }`.'
    )
    fields: dict[str, FieldPath] = Field(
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

    @model_validator(mode="after")
    def _maps_known_fields(self) -> Self:
        fields = set(MESSAGE_TYPES[self.kind].__struct_fields__)
        if unknown := sorted(self.fields.keys() - fields):
            known = ", ".join(sorted(fields))
            raise ValueError(f"fields.{unknown[0]} is not a field of the {self.kind}: use {known}")
        if self.decimal_scale is not None and self.kind != "reward":
            raise ValueError("decimal_scale applies to rewards only")
        return self
