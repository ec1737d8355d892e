"""The part of a training run that learns from context and from the arms' features."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from upperhand.config import Experiment
from upperhand.context.coding import Cells
from upperhand.context.explaining import insights_of
from upperhand.context.insights import Insights
from upperhand.context.training import Counted, Training, train
from upperhand.control.arm_features import Features
from upperhand.evaluation.arrays import array, flags
from upperhand.evaluation.contexts import cells_of, rows_of, usable, vocabulary_of
from upperhand.factorization import Model
from upperhand.log.builder import LogBuilder
from upperhand.log.omissions import Omissions
from upperhand.personal.combining import combine
from upperhand.personal.model import PersonalModel

_SAMPLED = "context", "user_key", "position", "identity"


class Learned(NamedTuple):
    """The result of the training, and how many rows it had."""

    training: Training
    rows: int

    def insights(self, worth: Mapping[str, float]) -> Insights | None:
        model, sample = self.training.model, self.training.sample
        if not (model and sample):
            return None
        units = {name: unit for name in model.labels.arm_names if (unit := worth.get(name, 1.0))}
        return insights_of(model, sample.cells, units) if units else None

    def joined(self, factorization: Model | None) -> PersonalModel:
        context, sample = self.training.model, self.training.sample
        if factorization and context and sample:
            return combine(factorization, context, sample)
        return PersonalModel(factorization, context)


class ContextJob:
    """Learns a vocabulary from some segments, so that all can be narrowed to cells as they come."""

    def __init__(
        self, experiment: Experiment, sample: Sequence[bytes], omissions: Omissions, since: int
    ) -> None:
        builder = LogBuilder(_SAMPLED, omissions, since)
        for value in sample:
            builder.add_segment(value)
        self._experiment = experiment
        self.columns = {"context", "affinity", "imported", "unprompted"}
        """What it reads of the log, besides what the factorization does."""
        self.columns |= {"identity"} if experiment.slate else set()
        self._vocabulary = vocabulary_of(builder.finish(), experiment.context)

    def narrow(self, contexts: pa.ChunkedArray) -> pa.Array:
        """Each row's cells, two bytes for each."""
        cells = np.ascontiguousarray(cells_of(contexts, self._vocabulary).T)
        width = pa.binary(cells.shape[1] * cells.itemsize)
        return pa.Array.from_buffers(width, len(cells), [None, pa.py_buffer(cells)])

    def train(self, log: pa.Table, features: Features) -> Learned:
        """On a log whose contexts are narrowed."""
        experiment = self._experiment
        low, high = experiment.low, experiment.high
        wanted = usable(log, low, high)
        cells = self._cells(log["context"], wanted)
        log = log.drop_columns("context")
        log = log if wanted.all() else log.filter(wanted)
        rows = rows_of(log, self._vocabulary, cells, low, high, features, experiment.half_life)
        counted = array(log["affinity"].fill_null(1.0))
        counted = counted if rows.exposure is None else counted * rows.exposure
        ledger = Counted(counted, self._shares(log, rows.arm, rows.weight))
        rng = np.random.default_rng(len(log))
        found = train(rows, experiment.reward_type, low, high, rng, ledger)
        return Learned(found, len(rows))

    def _cells(self, narrowed: pa.ChunkedArray, wanted: Any) -> Cells:
        width, start, end = len(self._vocabulary.columns), 0, 0
        cells = np.empty((width, np.count_nonzero(wanted)), np.uint16)
        for chunk in filter(len, narrowed.chunks) if width else ():
            found = np.frombuffer(chunk.buffers()[1], np.uint16).reshape(-1, width)[chunk.offset :]
            found = found[: len(chunk)][wanted[start : (start := start + len(chunk))]]
            cells[:, end : (end := end + len(found))] = found.T
        return cells

    def _shares(self, log: pa.Table, arm: Any, weight: Any) -> Any:
        """How much each row weighs in the policy's means, in which history counts for less."""
        imported = flags(log["imported"])
        if not imported.any():
            return weight
        pulls = np.bincount(arm, imported)
        share = np.minimum(self._experiment.history_weight / np.maximum(pulls, 1), 1)
        shares = np.where(imported, share.astype(np.float32)[arm], np.float32(1))
        return shares if weight is None else shares * weight
