"""What the control topic says about each experiment's models."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import msgspec

from upperhand.control.topic import Control, Key
from upperhand.runtime.errors import BadInput

FORMAT_VERSION = 1
KEPT_VERSIONS = 5

Result = Literal["served", "not_better", "skipped", "failed"]
Changes = dict[Key, dict[str, Any] | None]


class Stored(msgspec.Struct, kw_only=True, frozen=True):
    format: int = FORMAT_VERSION
    time: int


class Blob(Stored, frozen=True):
    """A model's bytes on the models topic. It is recorded first, so that none is ever orphaned."""

    chunks: int


class Version(Stored, frozen=True):
    blob: str
    erasures: int
    """How many users had been erased when the blob was last cleared of them."""
    rows: int
    score: float | None
    baseline_score: float | None


class Findings(msgspec.Struct, frozen=True):
    result: Result
    reason: str
    rows: int = 0
    score: float | None = None
    baseline_score: float | None = None
    lift: dict[str, float] = {}


class Run(Stored, frozen=True):
    """The latest training run. `time` is when it started."""

    findings: Findings
    seconds: float
    request: str | None
    """The latest `Retrain` that has been answered."""
    mark: str | None
    """Of the log and the settings at the last run that did not fail, which started at `sound`."""
    sound: int | None
    chosen: int | None
    """The version to serve unless there is a rollback."""
    last_version: int


class Rollback(Stored, frozen=True):
    version: int
    """0 for no model."""


class Retrain(Stored, frozen=True):
    request: str


@dataclass
class History:
    versions: dict[int, Version] = field(default_factory=dict)
    run: Run | None = None
    rollback: Rollback | None = None
    retrain: Retrain | None = None

    @property
    def serving(self) -> int | None:
        wanted = self.rollback.version if self.rollback else self.run and self.run.chosen
        return wanted if wanted in self.versions else None

    @property
    def last_version(self) -> int:
        return max([self.run.last_version if self.run else 0, *self.versions])

    @property
    def retrain_is_wanted(self) -> bool:
        answered = self.run and self.run.request
        return self.retrain is not None and self.retrain.request != answered

    def surplus(self, since: int) -> set[int]:
        """Users' factors must not outlive their rows, so what was trained before `since` goes."""
        older = set(sorted(self.versions)[:-KEPT_VERSIONS]) - {self.serving}
        return {n for n, version in self.versions.items() if n in older or version.time < since}


def histories_of(control: Control) -> defaultdict[str, History]:
    histories: defaultdict[str, History] = defaultdict(History)
    for key, value in control.items():
        match key:
            case "model", experiment, version:
                histories[experiment].versions[int(version)] = _parse(key, value, Version)
            case "run", experiment:
                histories[experiment].run = _parse(key, value, Run)
            case "rollback", experiment:
                histories[experiment].rollback = _parse(key, value, Rollback)
            case "retrain", experiment:
                histories[experiment].retrain = _parse(key, value, Retrain)
    return histories


def blobs_of(control: Control) -> dict[str, Blob]:
    return {k[1]: _parse(k, value, Blob) for k, value in control.items() if k[:1] == ("blob",)}


def as_value(record: Stored) -> dict[str, Any]:
    value: dict[str, Any] = msgspec.to_builtins(record)
    return value


_Kind = TypeVar("_Kind", bound=Stored)


def _parse(key: Key, value: dict[str, Any], kind: type[_Kind]) -> _Kind:
    version = value.get("format")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise BadInput(
            f"the control topic's {key[0]} record has format version {version}, and this release "
            f"reads up to {FORMAT_VERSION}: upgrade Upperhand"
        )
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise BadInput(f"the control topic's record {list(key)} is damaged: {error}") from None
