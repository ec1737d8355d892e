"""The slow side of a policy: what to forget as time passes."""

import numpy as np

from upperhand.policies.evidence import HISTORY_FADED, HISTORY_SEEN, IMPORTED_PULLS, LIVE
from upperhand.policies.inputs import Memory, Rules, Totals


def review(rules: Rules, totals: Totals, memory: Memory, elapsed: float) -> Memory:
    """The memory after `elapsed` more time. Any cadence will do; the inputs are not changed."""
    memory = memory.copy()
    if rules.half_life is not None:
        lost = 1.0 - 0.5 ** (max(elapsed, 0.0) / rules.half_life)
        memory[:, :LIVE] += lost * (totals[:, :LIVE] - memory[:, :LIVE])
        imported = totals[:, IMPORTED_PULLS]
        faded = memory[:, HISTORY_FADED] + lost * (1.0 - memory[:, HISTORY_FADED])
        old_part = np.minimum(memory[:, HISTORY_SEEN] / np.maximum(imported, 1.0), 1.0)
        memory[:, HISTORY_FADED] = faded * old_part
        memory[:, HISTORY_SEEN] = imported
    return memory
