"""A log's contexts as cells, and a log as the rows that a context model is fitted to."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from upperhand.context.coding import Cells
from upperhand.context.rows import Rows
from upperhand.context.tokens import Packed
from upperhand.context.vocabulary import SAMPLE_ROWS, Limits, Vocabulary
from upperhand.evaluation.arrays import array, flags, numbered
from upperhand.evaluation.positions import decision_keys
from upperhand.policies.replay import weights_of_log

SAMPLE_BYTES = 16 << 20
_BYTES_AT_ONCE = 1 << 20  # few enough for their tokens to stay in the processor's cache
_TARGETED_SHARE = 0.01


def vocabulary_of(log: pa.Table, keys: Collection[str] | bool = True) -> Vocabulary:
    """Of these keys, or of all. The log needs `context` and `user_key`."""
    if not keys:
        return Vocabulary([])
    size = min(len(log), SAMPLE_ROWS, len(log) * SAMPLE_BYTES // (log["context"].nbytes + 1) + 1)
    rows = np.sort(np.random.default_rng(0).choice(len(log), size, replace=False))
    sample = _taken(log, rows)
    found = Vocabulary.learn(Packed.of_column(sample["context"]), decision_keys(sample), Limits())
    return found if keys is True else Vocabulary([c for c in found.columns if c.key in keys])


def _taken(log: pa.Table, rows: Any) -> pa.Table:
    """`take` would first join each column into one array, which holds at most 2 GB."""
    parts, start = [], 0
    for batch in log.to_batches():
        first, last = rows.searchsorted([start, start + len(batch)])
        parts.append(batch.take(rows[first:last] - start))
        start += len(batch)
    return pa.Table.from_batches(parts, log.schema)


def contexts_in(log: pa.Table) -> pa.ChunkedArray:
    """All null, if the log has no such column."""
    if "context" in log.column_names:
        return log["context"]
    return pa.chunked_array([pa.nulls(len(log), pa.binary())])


def cells_of(contexts: pa.ChunkedArray, vocabulary: Any) -> Cells:
    """`vocabulary` is anything that has `cells`, as a model does."""
    step = max(len(contexts) * _BYTES_AT_ONCE // (contexts.nbytes + 1), 1)
    cells = np.empty((len(vocabulary.cells(Packed.of([]))), len(contexts)), np.uint16)
    for start in range(0, len(contexts) if len(cells) else 0, step):
        part = Packed.of_column(contexts.slice(start, step))
        cells[:, start : start + step] = vocabulary.cells(part)
    return cells


def usable(log: pa.Table, low: float, high: float) -> Any:
    """Which rows are pulls with a reward in range."""
    reward = array(log["reward"])
    in_range = (reward >= reward.dtype.type(low)) & (reward <= reward.dtype.type(high))
    if "unprompted" in log.column_names:
        in_range &= ~flags(log["unprompted"])
    return in_range


def rows_of(
    log: pa.Table,
    vocabulary: Vocabulary,
    cells: Cells,
    low: float,
    high: float,
    features: Mapping[str, Mapping[str, Any]],
    half_life: float | None = None,
) -> Rows:
    """From `usable` rows with `arm`, `reward`, `time` and `user_key`.

    It also reads `policy`, `exposure`, `position` and `identity`, if the log has them.
    """
    (arm, names), time = numbered(log["arm"]), array(log["time"].fill_null(0))
    names += features.keys() - set(names)
    weight = None
    if pc.max(log["user_key"]).as_py():
        weight = weights_of_log(time, array(log["user_key"])).astype(np.float32)
    if half_life is not None and len(log):
        # A row with no time is as old as the oldest that has one.
        age = time.max() - np.maximum(time, time[time > 0].min(initial=time.max()))
        weight = (0.5 ** (age / 1000 / half_life) * (1 if weight is None else weight)).astype("f4")
    columns = log.column_names
    return Rows(
        vocabulary,
        cells,
        arm.astype(np.int32, copy=False),
        ((array(log["reward"]) - low) / (high - low)).astype(np.float32).clip(0, 1),
        time,
        names,
        list(map(features.get, names)),
        decision_keys(log),
        weight,
        array(log["exposure"]) if "exposure" in columns else None,
        "policy" in columns and log["policy"].null_count > _TARGETED_SHARE * len(log),
    )
