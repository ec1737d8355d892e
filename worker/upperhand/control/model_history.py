"""What the control topic says about one experiment's models."""

from dataclasses import dataclass, field

from upperhand.control.records import (
    ModelVersion,
    RetrainRequest,
    Rollback,
    TrainingAttempt,
    TrainingRun,
)


@dataclass
class ModelHistory:
    """An experiment's stored versions, its latest training run, and what people asked for."""

    versions: dict[int, ModelVersion] = field(default_factory=dict)
    run: TrainingRun | None = None
    attempt: TrainingAttempt | None = None
    rollback: Rollback | None = None
    retrain: RetrainRequest | None = None

    @property
    def serving(self) -> int | None:
        wanted = self.rollback.version if self.rollback else self.run and self.run.chosen
        return wanted if wanted in self.versions else None

    @property
    def last_version(self) -> int:
        return max([self.run.last_version if self.run else 0, *self.versions])

    @property
    def last_start(self) -> int:
        """When training last started, whether or not it ended."""
        latest = self.attempt or self.run
        return latest.time if latest else 0

    @property
    def request(self) -> str | None:
        return self.retrain.request if self.retrain else None

    @property
    def unfinished_attempts(self) -> int:
        return self.attempt.count if self.attempt and self.attempt.request == self.request else 0

    @property
    def retrain_is_wanted(self) -> bool:
        return self.retrain is not None and self.request != (self.run and self.run.request)
