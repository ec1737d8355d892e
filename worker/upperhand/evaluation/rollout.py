"""Finds the times at which the holdout's share was changed, from who was held out.

Only the assignments are used, and never the rewards, so a wrong cut costs a few pulls and cannot
make a lift.
"""

import numpy as np
from numpy.typing import NDArray

from upperhand.evaluation.clusters import Codes, Flags, Floats

DAY_MS = 86_400_000
CHANGE_NATS = 10.0
MOST_STAGES = 256
_TRIED_AT_ONCE = 1024


def stages_of(time: NDArray[np.int64], clusters: Codes, holdout: Flags) -> Codes:
    """Numbers each pull's stage from 0. Within a stage, the share stayed the same."""
    rows = _first_each_day(time, clusters, holdout)
    times = time[rows]
    # A cut can only fall between two different times.
    pulls = np.r_[0, np.flatnonzero(np.diff(times)) + 1, len(rows)]
    held = np.r_[0, holdout[rows].cumsum()][pulls]
    cuts: list[int] = []
    waiting = [(0, len(pulls) - 1)]
    while waiting and len(cuts) < MOST_STAGES - 1:
        start, end = waiting.pop(0)
        if cut := _best_cut(pulls, held, start, end):
            cuts.append(cut)
            waiting += [(start, cut), (cut, end)]
    return np.searchsorted(times[pulls[sorted(cuts)]], time, "right")


def _first_each_day(time: NDArray[np.int64], clusters: Codes, holdout: Flags) -> Codes:
    """A user's first pull of each day in each group, by time. Their others would pass for a run."""
    order = time.argsort(kind="stable")
    first, found = np.empty(2 * int(clusters.max()) + 2, np.intp), []
    for rows in np.split(order, np.flatnonzero(np.diff(time[order] // DAY_MS)) + 1):
        slots = 2 * clusters[rows] + holdout[rows]
        first[slots[::-1]] = rows[::-1]
        found.append(rows[first[slots] == rows])
    return np.concatenate(found)


def _best_cut(pulls: Codes, held: Codes, start: int, end: int) -> int | None:
    """Where two shares explain the span clearly better than one. The counts are cumulative."""

    def likelihood(since: Codes | int, until: Codes | int) -> Floats:
        count, inside = pulls[until] - pulls[since], held[until] - held[since]
        parts = np.array([inside, count - inside])
        nats: Floats = (parts * np.log(np.maximum(parts, 1) / count)).sum(axis=0)
        return nats

    low, high = start + 1, end - 1
    while low <= high:
        step = (high - low) // _TRIED_AT_ONCE + 1
        tried = np.arange(low, high + 1, step)
        nats = likelihood(start, tried) + likelihood(tried, end) - likelihood(start, end)
        best = int(tried[nats.argmax()])
        if step == 1:
            return best if nats.max() > CHANGE_NATS else None
        low, high = max(best - step, start + 1), min(best + step, end - 1)
    return None
