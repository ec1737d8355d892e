"""What the control topic says now."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from upperhand.config import Experiment
from upperhand.control.model_history import ModelHistory
from upperhand.control.records import (
    ArmRecord,
    Checkpoint,
    ControlRecord,
    Erasure,
    Exclusion,
    ExperimentRecord,
    Imported,
    Key,
    LedgerMark,
    ModelBlob,
    ModelVersion,
    RetrainRequest,
    Rollback,
    TrainingAttempt,
    TrainingRun,
)

_Record = TypeVar("_Record", bound=ControlRecord)

_IN_HISTORY = ModelVersion, TrainingRun, TrainingAttempt, Rollback, RetrainRequest
# The cached properties that are made from each type of record.
_VIEWS = {
    ExperimentRecord.TAG: ("experiment_records", "experiments"),
    ArmRecord.TAG: ("arms",),
    Erasure.TAG: ("erased",),
    Exclusion.TAG: ("excluded_periods",),
    Imported.TAG: ("imports",),
    ModelBlob.TAG: ("blobs",),
} | {model.TAG: ("histories",) for model in _IN_HISTORY}
_IN_EDITION = {ExperimentRecord.TAG, ArmRecord.TAG, Erasure.TAG, Exclusion.TAG}

log = logging.getLogger(__name__)


class ControlState:
    """The latest record under each key.

    Each property is a snapshot that later records leave alone, so it may be held across an `await`.
    """

    def __init__(self, records: Iterable[ControlRecord] = ()) -> None:
        self.offset = 0
        """The offset of the next record to read."""
        self.edition = 0
        """Rises when experiments, arms, erasures or exclusions change, and only then."""
        self._records: defaultdict[str, dict[Key, Any]] = defaultdict(dict)
        self._settings: dict[str, Experiment] = {}
        for record in records:
            self.apply(record.key, record)

    def apply(self, key: Key, record: ControlRecord | None) -> None:
        """None deletes the key."""
        records = self._records[key[0]]
        if records.get(key) == record:
            return
        if record is None:
            del records[key]
        else:
            records[key] = record
        if isinstance(record, ExperimentRecord) and record.settings is not None:
            try:
                self._settings[record.name] = Experiment.model_validate(record.settings)
            except ValidationError as error:
                # A newer release may have written them, and the earlier settings still work.
                log.error("cannot use the new settings of experiment %r: %s", record.name, error)
        for view in _VIEWS.get(key[0], ()):
            self.__dict__.pop(view, None)
        self.edition += key[0] in _IN_EDITION

    def __iter__(self) -> Iterator[ControlRecord]:
        return (record for records in self._records.values() for record in records.values())

    def all_of(self, record_type: type[_Record]) -> list[_Record]:
        return list(self._records[record_type.TAG].values())

    @property
    def has_ledger(self) -> bool:
        return bool(self.all_of(LedgerMark))

    @property
    def checkpoint(self) -> Checkpoint:
        return next(iter(self.all_of(Checkpoint)), Checkpoint())

    @cached_property
    def experiment_records(self) -> dict[str, ExperimentRecord]:
        return {record.name: record for record in self.all_of(ExperimentRecord)}

    @cached_property
    def experiments(self) -> dict[str, Experiment]:
        """Those that have settings and are not retired."""
        return {
            name: self._settings[name]
            for name, record in self.experiment_records.items()
            if record.settings is not None and not record.retired and name in self._settings
        }

    def settings_of(self, experiment: str) -> Experiment | None:
        """Also of one that is retired."""
        return self._settings.get(experiment)

    @cached_property
    def arms(self) -> dict[tuple[str, str], ArmRecord]:
        return {(record.experiment, record.arm): record for record in self.all_of(ArmRecord)}

    @cached_property
    def erased(self) -> NDArray[np.uint64]:
        """The keys of the users who were forgotten, ascending."""
        return np.sort(np.array([record.user_key for record in self.all_of(Erasure)], np.uint64))

    @cached_property
    def excluded_periods(self) -> tuple[tuple[int, int], ...]:
        return tuple(sorted((record.start, record.end) for record in self.all_of(Exclusion)))

    @cached_property
    def imports(self) -> dict[str, Imported]:
        return {record.experiment: record for record in self.all_of(Imported)}

    @cached_property
    def blobs(self) -> dict[str, ModelBlob]:
        return {record.name: record for record in self.all_of(ModelBlob)}

    @cached_property
    def histories(self) -> dict[str, ModelHistory]:
        histories: defaultdict[str, ModelHistory] = defaultdict(ModelHistory)
        for version in self.all_of(ModelVersion):
            histories[version.experiment].versions[version.number] = version
        for run in self.all_of(TrainingRun):
            histories[run.experiment].run = run
        for attempt in self.all_of(TrainingAttempt):
            histories[attempt.experiment].attempt = attempt
        for rollback in self.all_of(Rollback):
            histories[rollback.experiment].rollback = rollback
        for request in self.all_of(RetrainRequest):
            histories[request.experiment].retrain = request
        return dict(histories)

    def history(self, experiment: str) -> ModelHistory:
        return self.histories.get(experiment) or ModelHistory()
