"""How often the policy would have shown the arm that the baseline did."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from upperhand.evaluation.arrays import array, numbered

MOST_ARMS = 200
LATEST_SHARE = 0.1


@dataclass(frozen=True)
class Agreement:
    """Of the held-out pulls that have a `suggested` arm."""

    pulls: int
    share: float
    latest_share: float
    """Of the latest tenth, since a policy that has only begun to learn agrees by chance."""
    shown: dict[str, int]
    suggested: dict[str, int]
    """Pulls by arm, the most first."""
    drawn: int
    """The pulls that got an even draw, because the baseline had no arm that could be shown."""


def agreement_of(log: pa.Table) -> Agreement | None:
    rows = log.select(["time", "arm", "suggested", "policy"]).filter(log["suggested"].is_valid())
    if not len(rows):
        return None
    agreed = array(pc.equal(rows["arm"].cast(pa.string()), rows["suggested"].cast(pa.string())))
    time = array(rows["time"])
    latest = time >= np.quantile(time, 1 - LATEST_SHARE, method="lower")
    shares = float(agreed.mean()), float(agreed[latest].mean())
    drawn = pc.sum(pc.equal(rows["policy"].cast(pa.string()), "even"), min_count=0).as_py()
    return Agreement(len(rows), *shares, _counts(rows["arm"]), _counts(rows["suggested"]), drawn)


def _counts(column: pa.ChunkedArray) -> dict[str, int]:
    arm, names = numbered(column)
    counts = np.bincount(arm)
    return {names[at]: int(counts[at]) for at in np.argsort(-counts, kind="stable")[:MOST_ARMS]}
