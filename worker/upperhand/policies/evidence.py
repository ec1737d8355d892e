"""From an arm's exact totals to what counts now: scaled to [0, 1], less what is forgotten.

The functions take one arm's row when compiled, and all arms' columns (`totals.T`) under numpy.
"""

from typing import Any

import numpy as np

from upperhand.policies.inputs import Counter, Rules

SELECTIONS, SHOWN, PULLS, OBSERVED, EXPOSURE, REWARD_SUM, REWARD_SQUARES = map(
    int, list(Counter)[:7]
)
IMPORTED_PULLS, IMPORTED_REWARD_SUM, IMPORTED_REWARD_SQUARES = map(int, list(Counter)[7:])

# The columns of `Memory`. The first ones hold the forgotten part of each live counter.
LIVE = IMPORTED_PULLS
HISTORY_FADED = LIVE  # the forgotten fraction of the imported history
HISTORY_SEEN = LIVE + 1  # imported pulls at the last review
MEMORY_WIDTH = 16

Scale = tuple[float, float, float]


def scale_of(rules: Rules) -> Scale:
    return float(rules.low), float(rules.high - rules.low), float(rules.history_weight)


def traffic(totals: Any, memory: Any) -> tuple[Any, Any, Any, Any]:
    """Live selections, those of them shown, pulls and observed pulls."""
    return (
        np.maximum(totals[SELECTIONS] - memory[SELECTIONS], 0.0),
        np.maximum(totals[SHOWN] - memory[SHOWN], 0.0),
        np.maximum(totals[PULLS] - memory[PULLS], 0.0),
        np.maximum(totals[OBSERVED] - memory[OBSERVED], 0.0),
    )


def rewards(totals: Any, memory: Any, scale: Scale) -> tuple[Any, Any, Any, Any]:
    """Observed pulls, exposure, reward sum and reward squares, with imported history."""
    low, span, history_weight = scale
    imported = totals[IMPORTED_PULLS]
    weight = np.minimum(history_weight / np.maximum(imported, 1.0), 1.0) * (
        1.0 - memory[HISTORY_FADED]
    )
    observed = np.maximum(totals[OBSERVED] - memory[OBSERVED] + weight * imported, 0.0)
    exposure = np.maximum(totals[EXPOSURE] - memory[EXPOSURE] + weight * imported, 0.0)
    total = totals[REWARD_SUM] - memory[REWARD_SUM] + weight * totals[IMPORTED_REWARD_SUM]
    squares = totals[REWARD_SQUARES] - memory[REWARD_SQUARES]
    squares = squares + weight * totals[IMPORTED_REWARD_SQUARES]
    squares = (squares - 2.0 * low * total + low * low * observed) / (span * span)
    total = np.minimum(np.maximum((total - low * observed) / span, 0.0), observed)
    return observed, exposure, total, np.minimum(np.maximum(squares, 0.0), total)
