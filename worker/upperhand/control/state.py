"""What the control topic says now."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from upperhand.config import Experiment
from upperhand.control.archive import Remains
from upperhand.control.model_history import ModelHistory
from upperhand.control.records import (
    RECORD_TYPES,
    Archive,
    ArmRecord,
    Checkpoint,
    ControlRecord,
    Erasure,
    Exclusion,
    ExperimentRecord,
    ExperimentState,
    Imported,
    Key,
    LedgerMark,
    ModelBlob,
    ModelVersion,
    RetrainRequest,
    Rollback,
    Stage,
    TemplateCopy,
    TrainingAttempt,
    TrainingRun,
)
from upperhand.runtime.recent import RecentChanges

_Record = TypeVar("_Record", bound=ControlRecord)

_IN_HISTORY = ModelVersion, TrainingRun, TrainingAttempt, Rollback, RetrainRequest
# The cached properties that are made from each type of record.
_VIEWS = {
    ArmRecord.TAG: ("arms",),
    Erasure.TAG: ("erased",),
    Exclusion.TAG: ("excluded_periods",),
    Imported.TAG: ("imports",),
    ModelBlob.TAG: ("blobs",),
} | {model.TAG: ("histories",) for model in _IN_HISTORY}
_OF_EXPERIMENT = {ExperimentRecord.TAG, TemplateCopy.TAG, Stage.TAG, Archive.TAG}
_IN_EDITION = {*_OF_EXPERIMENT, ArmRecord.TAG, Erasure.TAG, Exclusion.TAG}
_BY_EXPERIMENT = {tag for tag, own in RECORD_TYPES.items() if own.KEY_FIELDS[:1] == ("experiment",)}

log = logging.getLogger(__name__)


class ControlState:
    """The latest record under each key.

    Each property is a snapshot that later records leave alone, so it may be held across an `await`.
    `experiment_records` and `experiments` are not: they change in place, since they can be large.
    """

    def __init__(self, records: Iterable[ControlRecord] = ()) -> None:
        self.offset = 0
        """The offset of the next record to read."""
        self.edition = 0
        """Rises when experiments, arms, erasures or exclusions change, and only then."""
        self.file_edition = 0
        """Rises when an experiment that a file defines, or did define, changes."""
        self.experiment_records: dict[str, ExperimentRecord] = {}
        """All but those of which only an archive is left."""
        self.experiments: dict[str, Experiment] = {}
        """The settings of those among them that have some and are not retired."""
        self.changed_experiments = RecentChanges[str]()
        self.changed_models = RecentChanges[str]()
        """The experiments that were trained, or for which someone asked for training."""
        self.changed_arms = RecentChanges[tuple[str, str]]()
        self._records: defaultdict[str, dict[Key, Any]] = defaultdict(dict)
        self._by_experiment: dict[str, dict[Key, ControlRecord]] = {}
        self._settings: dict[str, Experiment] = {}
        self._archives: dict[str, Archive] = {}
        for record in records:
            self.apply(record.key, record)

    def apply(self, key: Key, record: ControlRecord | None) -> None:
        """None deletes the key."""
        tag, records = key[0], self._records[key[0]]
        if tag == Archive.TAG:  # These are kept for ever, so they are spared a key of their own.
            _put(self._archives, record.name if isinstance(record, Archive) else key[1], record)
        elif records.get(key) == record:
            return
        else:
            _put(records, key, record)
        if tag in _BY_EXPERIMENT:
            _put(own := self._by_experiment.setdefault(key[1], {}), key, record)
            _put(self._by_experiment, key[1], own or None)
        if tag in (ExperimentRecord.TAG, TemplateCopy.TAG):
            self._take_up_settings(key[1])
        if tag in _OF_EXPERIMENT:
            self.changed_experiments.add(key[1])
        elif tag == ArmRecord.TAG:
            self.changed_arms.add((key[1], key[2]))
        elif tag in (TrainingRun.TAG, RetrainRequest.TAG):
            self.changed_models.add(key[1])
        for view in _VIEWS.get(tag, ()):
            self.__dict__.pop(view, None)
        self.edition += tag in _IN_EDITION

    def _take_up_settings(self, name: str) -> None:
        record = self.get(ExperimentRecord, name) or self.get(TemplateCopy, name)
        versions = record, self.experiment_records.get(name)
        self.file_edition += any(own and own.origin == "file" for own in versions)
        _put(self.experiment_records, name, record)
        if record is None:
            self._settings.pop(name, None)
        elif record.settings is not None:
            try:
                self._settings[name] = parse_settings(record.settings)
            except ValidationError as error:
                # A newer release may have written them, and the earlier settings still work.
                log.error("cannot use the new settings of experiment %r: %s", name, error)
        is_in_force = record and record.settings is not None and not record.retired
        _put(self.experiments, name, self._settings.get(name) if is_in_force else None)

    def __iter__(self) -> Iterator[ControlRecord]:
        for records in self._records.values():
            yield from records.values()
        yield from self._archives.values()

    def all_of(self, record_type: type[_Record]) -> list[_Record]:
        return list(self._records[record_type.TAG].values())

    def get(self, record_type: type[_Record], *key: str) -> _Record | None:
        return self._records[record_type.TAG].get((record_type.TAG, *key))

    def records_of(self, experiment: str, record_type: type[_Record]) -> list[_Record]:
        """Of the types whose key starts with `experiment`."""
        own = self._by_experiment.get(experiment, {})
        return [record for record in own.values() if isinstance(record, record_type)]

    def experiment_keys(self, name: str) -> list[Key]:
        """Of all its records but its archive, with those that define it first."""
        defining = [own.key for t in (TemplateCopy, ExperimentRecord) if (own := self.get(t, name))]
        return [*defining, *self._by_experiment.get(name, ())]

    @property
    def has_ledger(self) -> bool:
        return bool(self.all_of(LedgerMark))

    @property
    def checkpoint(self) -> Checkpoint:
        return next(iter(self.all_of(Checkpoint)), Checkpoint())

    @property
    def archives(self) -> Mapping[str, Archive]:
        """It changes in place. An experiment that was reopened still has its archive."""
        return self._archives

    def is_freed(self, name: str) -> bool:
        """Whether an archive is all that is left of the experiment."""
        return name in self._archives and name not in self.experiment_records

    def record_of(self, name: str) -> ExperimentRecord | None:
        """Also of one that is archived."""
        if self.is_freed(name):
            return Remains.unpack(self._archives[name]).record(name)
        return self.experiment_records.get(name)

    def settings_of(self, experiment: str) -> Experiment | None:
        """Also of one that is retired or archived."""
        if self.is_freed(experiment):
            return parse_settings(Remains.unpack(self._archives[experiment]).settings)
        return self._settings.get(experiment)

    def stage_of(self, name: str) -> Stage:
        if self.is_freed(name):
            archive = self._archives[name]
            return Stage(name, "archived", archive.winner, archive.time)
        return self.get(Stage, name) or Stage(name)

    def names(self, state: ExperimentState | None = None) -> list[str]:
        """Of the experiments in this state, or in any. Retired ones have none."""
        names = [n for n in self.experiments if not state or self.stage_of(n).state == state]
        if state in (None, "archived"):
            names += self._archives.keys() - self.experiment_records.keys()
        return names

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
        """Of the experiments that have a stored model."""
        names = dict.fromkeys(version.experiment for version in self.all_of(ModelVersion))
        return {name: self.history(name) for name in names}

    def history(self, experiment: str) -> ModelHistory:
        has_models = self._records[ModelVersion.TAG] and experiment in self._by_experiment
        versions = self.records_of(experiment, ModelVersion) if has_models else []
        return ModelHistory(
            {version.number: version for version in versions},
            self.get(TrainingRun, experiment),
            self.get(TrainingAttempt, experiment),
            self.get(Rollback, experiment),
            self.get(RetrainRequest, experiment),
        )


def parse_settings(settings: object) -> Experiment:
    """The experiments of one template share one object."""
    return _parsed(msgspec.json.encode(settings))


@lru_cache(64)
def _parsed(settings: bytes) -> Experiment:
    return Experiment.model_validate(msgspec.json.decode(settings))


def _put(values: dict[Any, Any], key: object, value: object) -> None:
    """None deletes the key."""
    if value is None:
        values.pop(key, None)
    else:
        values[key] = value
