"""Decides which of a file's rows an import adds, before anything is written."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from upperhand.config import Experiment
from upperhand.evaluation.arrays import array, numbered
from upperhand.evaluation.clusters import Flags, Floats
from upperhand.files import Rewards, RowFile
from upperhand.history import row_ids
from upperhand.history.row_ids import Keys
from upperhand.log.schema import identities
from upperhand.runtime.user_keys import text_keys

STEP = 262_144
NO_TIME = 0


def rewards_for(experiment: Experiment) -> Rewards:
    if experiment.reward_type == "rating":
        return Rewards(experiment.low, experiment.high, may_be_empty=True)
    return Rewards(low=0, clicks=experiment.reward_type == "click")


@dataclass
class Survey:
    """What one pass over a file keeps of each row: about 40 bytes."""

    rows: pa.Table
    """`arm`, `reward`, `time`, `unprompted`, and whether the row came `with_id`."""
    identity: Keys
    """Until `name_rows`, a digest of the row's content where it has no id."""
    generated: Keys
    """What makes the ids of the rows that have none."""
    capped: int
    told_apart: bool
    """Whether any row has an id, a time or a user."""

    def name_rows(self, earlier: Mapping[int, int]) -> int | None:
        """Returns the file's digest if its rows are known only by their place in it."""
        without, digest = ~array(self.rows["with_id"]), None
        if self.told_apart:
            self.generated[without] = row_ids.by_content(self.identity[without])
        else:
            self.generated, digest = row_ids.by_place(self.identity, earlier)
        for start in range(0, len(self.rows), STEP):
            if (missing := without[start : start + STEP]).any():
                ids = row_ids.as_ids(self.generated[start : start + STEP]).to_pylist()
                found = identities(ids, array(self.rows["time"].slice(start, STEP)))
                self.identity[start : start + STEP][missing] = found[missing]
        return digest


def outcome_columns(file: RowFile, experiment: Experiment) -> Iterator[tuple[dict[str, Any], int]]:
    """Batches of rows as the log holds them, and how many amounts in each were over `max`."""
    for batch in file.batches():
        columns = dict(zip(batch.column_names, batch.columns, strict=True))
        time = columns.get("time", pa.nulls(len(batch), pa.int64()))
        columns["time"] = pc.divide(time.fill_null(NO_TIME), 1000)
        over = pc.greater(columns["reward"], experiment.high)
        columns["reward"] = pc.if_else(over, experiment.high, columns["reward"])
        for flag in {"holdout", "unprompted"} & set(columns):
            columns[flag] = columns[flag].fill_null(False)
        yield columns, over.true_count


def survey(file: RowFile, experiment: Experiment, advance: Callable[[int], None]) -> Survey:
    parts, keys, capped, told_apart = [], [], 0, False
    for columns, over in outcome_columns(file, experiment):
        count, time = len(columns["arm"]), columns["time"].to_numpy()
        ids, users = (columns.get(name, pa.nulls(count, pa.string())) for name in ("id", "user"))
        with_id = array(ids.is_valid())
        key = identities(ids.to_pylist(), time) if with_id.any() else np.uint64(0)
        if not with_id.all():
            shown = _fingerprints(row_ids.keys_of(columns["arm"]), array(columns["reward"]))
            key = np.where(with_id, key, row_ids.mix(shown, row_ids.keys_of(users), time))
        keys.append(key)
        told_apart |= bool(with_id.any() or time.any()) or users.null_count < count
        unprompted = columns.get("unprompted", np.zeros(count, bool))
        kept = {"arm": columns["arm"].dictionary_encode(), "reward": columns["reward"]}
        parts.append(pa.table(kept | {"time": time, "unprompted": unprompted, "with_id": with_id}))
        capped += over
        advance(count)

    rows = pa.concat_tables(parts).unify_dictionaries()
    return Survey(rows, np.concatenate(keys), np.zeros(len(rows), np.uint64), capped, told_apart)


def new_rows(file: RowFile, found: Survey, log: pa.Table) -> Flags:
    """The rows that neither the log nor an earlier row has.

    A row that has another's id and time but not its arm and reward is bad: dropping it as a repeat
    would lose it.
    """
    identity = np.concatenate([array(log["identity"]), found.identity])
    order = np.argsort(identity)
    identity = identity[order]
    starts = np.flatnonzero(np.append(True, identity[1:] != identity[:-1]))
    del identity
    # For each row, the first with its identity. The log's rows come before the file's.
    first = np.empty_like(order)
    first[order] = np.repeat(np.minimum.reduceat(order, starts), np.diff(starts, append=len(order)))
    del order, starts
    first = first[len(log) :]
    new: Flags = first == np.arange(len(log), len(log) + len(first))
    if new.all():
        return new

    shown = np.concatenate([_table_fingerprints(log), _table_fingerprints(found.rows)])
    if len(clashes := np.flatnonzero(shown[first] != shown[len(log) :])):
        bad = {
            int(at): f"{'the log' if first[at] < len(log) else 'an earlier row'} has its id and "
            "time, with another arm or reward"
            for at in clashes[:3]
        }
        raise file.refuse(bad, len(clashes), "If these ids do not name decisions, add --map id=")
    return new


def _table_fingerprints(table: pa.Table) -> Keys:
    arm, names = numbered(table["arm"])
    return _fingerprints(text_keys(names)[arm], array(table["reward"]))


def _fingerprints(arm_keys: Keys, reward: Floats) -> Keys:
    # Adding 0 turns -0 into 0.
    return row_ids.mix(arm_keys, np.where(np.isnan(reward), np.inf, reward + 0.0))
