"""From an arm's exact totals to what counts now: scaled to [0, 1], less what is forgotten.

The functions take one arm's row when compiled, and all arms' columns (`totals.T`) under numpy.
"""

from typing import Any

import numpy as np

from upperhand.policies.inputs import Counter, Rules

# Plain integers, which compiled code can index with.
SELECTIONS, SHOWN, PULLS, OBSERVED, EXPOSURE, REWARD_SUM, REWARD_SQUARES = range(7)
IMPORTED_PULLS, IMPORTED_REWARD_SUM, IMPORTED_REWARD_SQUARES = range(7, len(Counter))

# The columns of `Memory`. It is stored, and known by its width: a new layout needs a new width.
LIVE = 7  # the first columns hold the forgotten part of each live counter
HISTORY_FADED = 7  # the forgotten fraction of the imported history
HISTORY_SEEN, EXPOSURE_SEEN, REWARD_SEEN = 8, 9, 10  # as at the last review
OLD_SELECTIONS, OLD_EXPOSURE, OLD_REWARD = 11, 12, 13  # the part that is no longer recent
AWAITED = 14  # the exposure whose rewards are thought to be on their way
WAITING, DELAY_FIT = slice(15, 19), slice(19, 23)  # a column for each delay considered
WITNESS = 23  # about how many clicks the arm should recently have had, to check on another
RESTARTED = 24  # 1 when a fall of this arm restarts the recent records, and ageing with them
MEMORY_WIDTH = 25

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


def live_reward(totals: Any, scale: Scale) -> Any:
    """The scaled reward sum with nothing forgotten and nothing imported."""
    return (totals[REWARD_SUM] - scale[0] * totals[OBSERVED]) / scale[1]


def scatter(observed: Any, reward: Any, squares: Any) -> tuple[Any, Any]:
    """The rewards' squared deviations, and what they would be if the rewards were clicks.

    Their ratio is the dispersion. The extra pull keeps a few equal rewards from looking certain.
    """
    explained = reward * reward / (observed + 1.0)
    return np.maximum(squares - explained, 0.0), reward - explained


def dispersion_of(deviations: Any, click_deviations: Any) -> Any:
    """1 for clicks. Dividing an amount's or a rating's sums by it makes them count like clicks."""
    return np.minimum(np.maximum((deviations + 1e-12) / (click_deviations + 1e-12), 1e-9), 1.0)
