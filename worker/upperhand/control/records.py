"""Every record of the control topic. The latest record under each key is the one that counts.

A field that is added needs a default, so that older records still open. Any other change to a
record needs a new `FORMAT`. Times are milliseconds since 1970.
"""

from typing import Any, ClassVar, Literal

import msgspec

from upperhand.context.insights import Insights

FORMAT = 2

Key = tuple[str, ...]
Scale = tuple[str, float, float]
"""An experiment's reward type, and its lowest and highest reward."""
ExperimentState = Literal["running", "concluded", "archived"]
Origin = Literal["file", "admin", "template"]
TrainingResult = Literal["served", "not_better", "skipped", "failed"]


class ControlRecord(msgspec.Struct, frozen=True):
    """A record whose key is its `TAG`, followed by the values of its `KEY_FIELDS` as text."""

    TAG: ClassVar[str]
    KEY_FIELDS: ClassVar[tuple[str, ...]] = ()

    @property
    def key(self) -> Key:
        return self.TAG, *(str(getattr(self, name)) for name in self.KEY_FIELDS)


class LedgerMark(ControlRecord, frozen=True):
    """Says that a ledger was created, so a Redis without one has lost it."""

    TAG = "ledger"


class TicketKey(ControlRecord, frozen=True):
    """A secret with which selectors sign tickets."""

    TAG, KEY_FIELDS = "ticket_key", ("name",)

    name: str
    secret: bytes

    def __repr__(self) -> str:
        return f"TicketKey({self.name!r})"


class ExperimentRecord(ControlRecord, frozen=True):
    """An experiment's settings, and what must be remembered of its earlier settings."""

    TAG, KEY_FIELDS = "experiment", ("name",)

    name: str
    scale: Scale
    settings: dict[str, Any] | None = None
    """The keys and values of its section in the configuration file."""
    windows: list[tuple[int, int]] = []
    """When each window came into force and how long it is, oldest first."""
    retired: bool = False
    """The experiment has left the configuration. It keeps its statistics, in case it returns."""
    origin: Origin = "file"
    """Only those that a file defines are retired when they leave it."""
    shadow_until: int = 0
    """When the caller last stopped choosing every arm."""
    sticky_since: int = 0
    metrics_since: dict[str, int] = {}
    """These two say when each was turned on, if that was after the experiment's start."""

    def window_at(self, time_ms: int) -> int:
        """The first window also covers all earlier times. It is 0 if none is recorded."""
        for since, window in reversed(self.windows):
            if since <= time_ms:
                return window
        return self.windows[0][1] if self.windows else 0


class TemplateCopy(ExperimentRecord, frozen=True):
    """An experiment that a message made. Its own key keeps it from overwriting what people set."""

    TAG = "copy"


class Stage(ControlRecord, frozen=True):
    """That an experiment was concluded or archived at `time`, or else reopened."""

    TAG, KEY_FIELDS = "stage", ("experiment",)

    experiment: str
    state: ExperimentState = "running"
    winner: str | None = None
    time: int = 0


class Change(ControlRecord, frozen=True):
    """Something that was done to an experiment, for people to read."""

    TAG, KEY_FIELDS = "change", ("experiment", "token")

    experiment: str
    token: str
    time: int
    action: str
    detail: str
    by: str


class Archive(ControlRecord, frozen=True, gc=False):
    """Takes the place of all other records of an archived experiment. See `archive.Remains`."""

    TAG, KEY_FIELDS = "archive", ("name",)

    name: str
    winner: str | None
    time: int
    remains: bytes


class ArmRecord(ControlRecord, frozen=True):
    """What was done to an arm. `state` may hold the words `added`, `paused` and `removed`."""

    TAG, KEY_FIELDS = "arm", ("experiment", "arm")

    experiment: str
    arm: str
    state: str
    features: dict[str, Any] | None = None
    """They take the place of those in the experiment's settings."""
    paused_by: str | None = None
    """The metric whose guardrail paused it."""
    paused_reason: str | None = None
    resumed: int = 0


class Erasure(ControlRecord, frozen=True):
    """A user who was forgotten, known only by the hash of their name."""

    TAG, KEY_FIELDS = "erasure", ("user_key",)

    user_key: int
    time: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.user_key < 1 << 64:
            raise ValueError("a user's key has 64 bits")


class Exclusion(ControlRecord, frozen=True):
    """A period whose outcomes do not count, from `start` up to but not including `end`."""

    TAG, KEY_FIELDS = "exclusion", ("start", "end")

    start: int
    end: int
    time: int = 0


class ImportedFile(ControlRecord, frozen=True):
    """A file that was imported, by which the same rows are recognised in a longer file."""

    TAG, KEY_FIELDS = "import", ("experiment", "digest")

    experiment: str
    digest: int
    rows: int


class Imported(ControlRecord, frozen=True):
    """An experiment's latest import, by which a selector can tell that Redis lacks its totals."""

    TAG, KEY_FIELDS = "imported", ("experiment",)

    experiment: str
    mark: str = ""
    count: int = 0


class InputStart(ControlRecord, frozen=True):
    """Where an existing topic ended when an input that starts at its end was first read."""

    TAG, KEY_FIELDS = "start", ("topic", "kind")

    topic: str
    kind: str
    topic_id: str = ""
    ends: dict[int, int] = {}
    """By the partition's number."""


class Checkpoint(ControlRecord, frozen=True):
    """How far the selectors' output in Kafka is complete, which is where a rebuild starts."""

    TAG = "checkpoint"

    time: int = 0
    """Kafka has the output of all input before this, and of all that was due to close before it."""
    lead: int = 0
    """The longest that a request of the last window had waited when it was answered."""
    unmatched: dict[str, int] = {}
    has_totals: bool = False
    """The models topic holds the totals of every experiment that had counted anything by then."""
    sightings: list[tuple[str, int, int, int, int]] = []
    """Of the existing topics: a partition, an end of it, and when that was first and last seen."""
    topic_ids: dict[str, str] = {}


class ModelBlob(ControlRecord, frozen=True):
    """A model's bytes on the models topic. It is recorded first, so that none is ever orphaned."""

    TAG, KEY_FIELDS = "blob", ("name",)

    name: str
    chunks: int
    time: int


class ModelVersion(ControlRecord, frozen=True):
    """One stored model of an experiment."""

    TAG, KEY_FIELDS = "model", ("experiment", "number")

    experiment: str
    number: int
    time: int
    blob: str
    erasures: int
    """How many users had been erased when the blob was last cleared of them."""
    rows: int
    score: float | None
    baseline_score: float | None


class Findings(msgspec.Struct, frozen=True):
    """What a training run concluded, and the scores that it went by."""

    result: TrainingResult
    reason: str
    rows: int = 0
    score: float | None = None
    baseline_score: float | None = None
    lift: dict[str, float] = {}
    insights: Insights | None = None


class TrainingRun(ControlRecord, frozen=True):
    """An experiment's latest training run, which started at `time`."""

    TAG, KEY_FIELDS = "run", ("experiment",)

    experiment: str
    time: int
    findings: Findings
    seconds: float
    request: str | None
    """The latest `RetrainRequest` that has been answered."""
    fingerprint: str | None = msgspec.field(name="mark")
    """A hash of the log and the settings at the last run that did not fail."""
    last_success: int | None = msgspec.field(name="sound")
    """When the last run that did not fail started."""
    chosen: int | None
    """The version to serve unless there is a rollback."""
    last_version: int
    logged: int = 0
    """How many rows the log held, by which its growth is measured."""


class TrainingAttempt(ControlRecord, frozen=True):
    """A training run that has started and not ended. It is the `count`th such run in a row."""

    TAG, KEY_FIELDS = "attempt", ("experiment",)

    experiment: str
    time: int
    count: int
    request: str | None = None
    """The latest `RetrainRequest` at that time. A new request starts the count again."""


class Rollback(ControlRecord, frozen=True):
    """Holds an experiment to one version of its model. Version 0 is no model."""

    TAG, KEY_FIELDS = "rollback", ("experiment",)

    experiment: str
    version: int
    time: int = 0


class RetrainRequest(ControlRecord, frozen=True):
    """Asks for a training run. It stands until a run names the same `request`."""

    TAG, KEY_FIELDS = "retrain", ("experiment",)

    experiment: str
    request: str = ""
    time: int = 0


class Part(ControlRecord, frozen=True):
    """A piece of a value that is too large for one Kafka record."""

    TAG, KEY_FIELDS = "part", ("whole", "number")

    whole: str
    number: int
    data: bytes


_TYPES: list[type[ControlRecord]] = [*ControlRecord.__subclasses__(), TemplateCopy]
RECORD_TYPES = {record_type.TAG: record_type for record_type in _TYPES}
