"""Which of a file's rows repeat an earlier one, or one that the log has."""

import re

import numpy as np
import pyarrow as pa

from upperhand.evaluation.arrays import array, numbered
from upperhand.evaluation.clusters import Flags
from upperhand.files import RowFile
from upperhand.files.parsing import POINT_ZERO
from upperhand.history import row_ids
from upperhand.history.row_ids import Keys
from upperhand.runtime.user_keys import text_keys


def new_rows(file: RowFile, rows: pa.Table, identity: Keys, log: pa.Table | None = None) -> Flags:
    """The rows whose `identity` neither the log nor an earlier row has.

    A row that has another's id and time but not its arm and reward is bad: dropping it as a repeat
    would lose it.
    """
    logged, tables = (0, [rows]) if log is None else (len(log), [log, rows])
    if log is not None:
        identity = np.concatenate([array(log["identity"]), identity])
    order = np.argsort(identity)
    identity = identity[order]
    starts = np.flatnonzero(np.append(True, identity[1:] != identity[:-1]))
    del identity
    # For each row, this is the first with its identity. The log's rows come before the file's.
    first = np.empty_like(order)
    first[order] = np.repeat(np.minimum.reduceat(order, starts), np.diff(starts, append=len(order)))
    del order, starts
    first = first[logged:]
    new: Flags = first == np.arange(logged, logged + len(first))
    if new.all():
        return new

    shown = np.concatenate([_arms_and_rewards(table) for table in tables])
    if len(clashes := np.flatnonzero(shown[first] != shown[logged:])):
        bad = {
            int(at): f"{'the log' if first[at] < logged else 'an earlier row'} has its id and "
            "time, with another arm or reward"
            for at in clashes[:3]
        }
        advice = "If these ids do not name decisions, add --map id="
        if "position" not in file.fields:
            advice = f"The rows of a slate need a position. {advice}"
        raise file.refuse(bad, len(clashes), advice)
    return new


def alike_in_log(rows: pa.Table, log: pa.Table) -> tuple[Flags, bool]:
    """For rows with only an arm, a reward and a time: which have their like in the log.

    It also says whether that is because the file overlaps the log. Two exports of one period have
    just the same rows at most of its times. Two parts of one export share many rows by chance,
    but seldom all of a time's.
    """
    ours, theirs = (row_ids.mix(_arms_and_rewards(t), array(t["time"])) for t in (rows, log))
    alike = np.isin(row_ids.by_content(ours), row_ids.by_content(theirs))
    if not alike.any():
        return alike, False
    times, place, counts = np.unique(array(rows["time"]), return_inverse=True, return_counts=True)
    logged = np.sort(array(log["time"]))
    logged_counts = logged.searchsorted(times, "right") - logged.searchsorted(times)
    same = (np.bincount(place, alike) == counts) & (logged_counts == counts)
    first, last = np.flatnonzero(logged_counts)[[0, -1]]
    return alike, bool(same[first : last + 1].mean() >= 0.5)


def _arms_and_rewards(table: pa.Table) -> Keys:
    arm, names = numbered(table["arm"])
    # Logs may hold as 12.0 an arm that a file now gives as 12.
    keys = text_keys([re.sub(POINT_ZERO, r"\1", name) for name in names])
    return row_ids.of_arm_and_reward(keys[arm], array(table["reward"]))
