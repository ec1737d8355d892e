"""Noticing that an arm has changed, with no half-life to tune.

Beside its whole record each arm has a recent one. Its clock is the experiment's clicks, not
seconds, so it suits any traffic. `ucb` probes arms by it, and drops an old record that it refutes.
Arrays have a row for each counter and a column for each arm.
"""

import numpy as np

from upperhand.policies.evidence import (
    EXPOSURE,
    HISTORY_FADED,
    LIVE,
    OBSERVED,
    OLD_EXPOSURE,
    OLD_REWARD,
    REWARD_SQUARES,
    REWARD_SUM,
    Scale,
)
from upperhand.policies.inputs import Floats

# The recent record spans about a fifth of all clicks so far, counted from this many for each arm.
HEAD_START = 400.0
PARTS = 5.0
STANDARD_ERRORS = 5.0


def aged(clicks_before: float, clicks: float, arms: int) -> float:
    """The fraction of the recent record that has become old between two counts of clicks."""
    start = HEAD_START * max(arms, 10)
    return float(1.0 - min((start + clicks_before) / (start + clicks), 1.0) ** PARTS)


def forget_changed(
    counters: Floats,
    live_reward: Floats,
    memory: Floats,
    evidence: tuple[Floats, Floats, Floats, Floats],
    scale: Scale,
    dispersion: float,
) -> None:
    """Leaves only the recent record of each arm whose recent and old means cannot be the same."""
    _, exposure, reward, squares = evidence
    recent = counters[EXPOSURE] - memory[OLD_EXPOSURE]
    recent_reward = live_reward - memory[OLD_REWARD]
    new, old = np.maximum(recent, 1.0), np.maximum(exposure - recent, 1.0)
    new_mean, old_mean = recent_reward / new, (reward - recent_reward) / old
    # The noise is taken at whichever likely mean has more, since a few clicks are far from normal.
    whole, between = (reward + dispersion / 2) / (exposure + dispersion), (new_mean + old_mean) / 2
    variance = dispersion * np.maximum(whole * (1 - whole), between * (1 - between))
    apart = (new_mean - old_mean) ** 2 > STANDARD_ERRORS**2 * variance * (1 / new + 1 / old)
    arms = (apart & (np.minimum(new, old) > 10.0)).nonzero()[0]
    if not len(arms):
        return

    low, span, _ = scale
    left = counters[:LIVE, arms] - memory[:LIVE, arms]
    left *= recent[arms] / np.maximum(left[EXPOSURE], recent[arms])
    total = span * np.maximum(recent_reward[arms], 0.0)
    typical = span * squares[arms] / np.maximum(reward[arms], 1e-300)
    left[REWARD_SUM] = total + low * left[OBSERVED]
    left[REWARD_SQUARES] = total * (typical + 2 * low) + low * low * left[OBSERVED]
    memory[:LIVE, arms] = counters[:LIVE, arms] - left
    memory[HISTORY_FADED, arms] = 1.0
