"""The whole configuration, and the topics that follow from it."""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import Field, field_validator, model_validator
from pydantic_settings import (
    BaseSettings,
    NestedSecretsSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from upperhand.config.experiments import Experiment
from upperhand.config.inputs import Input, check_formats
from upperhand.config.kafka import Kafka
from upperhand.config.servers import Http, Log, Redis
from upperhand.config.values import Duration, Name, TopicName
from upperhand.runtime import limits


class Topics(NamedTuple):
    """The topics that Upperhand owns."""

    requests: str
    impressions: str
    rewards: str
    selections: str
    outcomes: str
    rejected: str
    control: str
    log: str
    models: str


def _matches(pattern: str, name: str) -> bool:
    """Only `*` is special."""
    return fnmatchcase(name, re.sub(r"([?[])", r"[\1]", pattern))


class Config(BaseSettings):
    """All settings. Variables override secret files, which override the TOML file."""

    model_config = SettingsConfigDict(
        extra="forbid",
        frozen=True,
        env_prefix="UPPERHAND_",
        env_nested_delimiter="__",
        hide_input_in_errors=True,
    )

    prefix: TopicName = Field("upperhand", description="Of topics, consumer groups and Redis keys.")
    data_dir: Path = Field(
        Path("./upperhand-data"),
        description="The trainer's cache, which may be deleted, and the data of `upperhand dev`.",
    )
    retention: Duration = Field(
        "90d",  # type: ignore[assignment]
        description="How long the log is kept.",
    )
    max_open: int = Field(
        10_000_000, ge=1, description="Open decisions above which requests go unrecorded."
    )
    kafka: Kafka = Kafka()
    redis: Redis = Redis()
    http: Http = Http()
    log: Log = Log()
    inputs: list[Input] = []
    experiments: dict[Name, Experiment] = Field({}, max_length=limits.EXPERIMENTS)
    templates: dict[Name, Experiment] = Field({}, max_length=limits.TEMPLATES)

    def template_for(self, name: str) -> Experiment | None:
        """Of the patterns that match, the one with the most characters other than `*` wins."""
        matching = [pattern for pattern in self.templates if _matches(pattern, name)]
        closest = max(matching, key=lambda pattern: len(pattern.replace("*", "")), default="")
        return self.templates.get(closest)

    @property
    def topics(self) -> Topics:
        return Topics(*(f"{self.prefix}.{name}" for name in Topics._fields))

    @property
    def input_topics(self) -> list[str]:
        own = self.topics
        mapped = (source.topic for source in self.inputs)
        return list(dict.fromkeys([own.requests, own.impressions, own.rewards, *mapped]))

    @field_validator("data_dir")
    @classmethod
    def _can_be_a_path(cls, folder: Path) -> Path:
        if "\0" in str(folder):
            raise ValueError("a path cannot hold a NUL character")
        return folder

    @model_validator(mode="after")
    def _inputs_are_sound(self) -> Self:
        for index, source in enumerate(self.inputs):
            name = source.experiment
            if name is not None and not (name in self.experiments or self.template_for(name)):
                raise ValueError(f"inputs.{index}.experiment: {source.experiment!r} is unknown")
            if source.topic in self.topics:
                raise ValueError(f"inputs.{index}.topic: {source.topic} is Upperhand's own topic")
        check_formats(self.inputs, self.kafka)
        return self

    @model_validator(mode="after")
    def _sticky_arms_can_be_restored(self) -> Self:
        for name, experiment in (self.experiments | self.templates).items():
            if (experiment.sticky or 0) > self.retention:
                raise ValueError(
                    f"sticky of {name!r} is longer than retention, so Kafka could not restore "
                    "its users' arms; raise retention"
                )
        return self

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        folder = os.environ.get("UPPERHAND_SECRETS_DIR")
        secrets = NestedSecretsSettingsSource(
            file_secret_settings,
            secrets_dir=folder,
            secrets_dir_missing="error",
            secrets_nested_delimiter="__",
        )
        return env_settings, secrets, init_settings
