"""The log's Arrow columns as the arrays that the statistics take."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from upperhand.config import Experiment
from upperhand.evaluation.clusters import Codes, Flags, Floats


def array(column: pa.ChunkedArray) -> NDArray[Any]:
    """Nulls in a column of numbers become NaN."""
    values: NDArray[Any] = column.to_numpy(zero_copy_only=False)
    return values


def flags(column: pa.ChunkedArray) -> Flags:
    """A null, as in a segment that is older than its column, is false."""
    return array(column.fill_null(False))


def numbered(column: pa.ChunkedArray) -> tuple[Codes, list[str]]:
    """Each row's number, and the names that the numbers stand for. Every name has a row."""
    encoded = pc.dictionary_encode(column).combine_chunks()
    codes = encoded.indices.to_numpy().astype(np.intp)
    used = np.bincount(codes, minlength=len(encoded.dictionary)) > 0
    if not used.all():
        codes = (np.cumsum(used) - 1)[codes]
    return codes, encoded.dictionary.filter(pa.array(used)).to_pylist()


def unit_rewards(names: list[str], experiment: Experiment | None) -> Floats:
    units = {arm.name: arm.unit_reward for arm in (experiment and experiment.arms) or []}
    return np.array([units.get(name, 1.0) for name in names])


def between(log: pa.Table, since: int | None, until: int | None) -> pa.Table:
    if since is not None:
        log = log.filter(pc.greater_equal(log["time"], since))
    return log if until is None else log.filter(pc.less(log["time"], until))


def imported_totals(*tables: pa.Table) -> dict[int, dict[str, Floats]]:
    """Each arm's pulls, reward sum and sum of squares, in tables of imported rows.

    Those of all rows are under 0, and those of each position under its number. Ratings with no
    decision, and pulls that were never rated, say nothing of an arm's mean.
    """
    found: dict[int, dict[str, Floats]] = {0: {}}
    for table in tables:
        counted = table.filter(pc.and_not(table["reward"].is_valid(), table["unprompted"]))
        _add_sums(counted, found[0])
        if "position" in counted.column_names:
            for position in counted["position"].unique().drop_null().to_pylist():
                own = counted.select(["arm", "reward"]).filter(
                    pc.equal(counted["position"], position)
                )
                _add_sums(own, found.setdefault(position, {}))
    return found


def _add_sums(rows: pa.Table, found: dict[str, Floats]) -> None:
    (arm, names), reward = numbered(rows["arm"]), array(rows["reward"])
    sums = [np.bincount(arm, weights, len(names)) for weights in (None, reward, reward**2)]
    for name, row in zip(names, np.column_stack(sums), strict=True):
        found[name] = found.get(name, 0.0) + row
