"""How late rewards come, learned from the totals alone.

A pull counts as 0 until its reward arrives, which makes the arms in use look worse than they are.
Each delay below is scored by how well it explains when each arm's rewards followed its pulls.
"""

import numpy as np

from upperhand.policies.inputs import Floats
from upperhand.policies.memory import AWAITED, DELAY_FIT, EXPOSURE_SEEN, REWARD_SEEN, WAITING

MEAN_DELAYS = np.array([[1.0], [6.0], [36.0], [216.0]])  # seconds
LATE_SHARE = 0.7
# Awaiting too much makes a leader stick, so take the shortest delay that fits about as well as
# the best, in nats, and trust it only in part.
MARGIN = 4.0
TRUST = 0.6
MOST_AWAITED = LATE_SHARE * TRUST


def estimate(
    exposure: Floats, reward: Floats, memory: Floats, dispersion: float, elapsed: float
) -> None:
    """Updates `memory`, which has a column for each arm, with the exposure still awaited."""
    pulled = np.maximum(exposure - memory[EXPOSURE_SEEN], 0.0)
    steps = elapsed / MEAN_DELAYS
    gone = -np.expm1(-steps)
    change = pulled * (LATE_SHARE * gone / steps) - memory[WAITING] * gone
    memory[WAITING] += change

    # The log likelihood of the rewards' times, given each arm's total, against no delay at all.
    answered = np.maximum(pulled - change, 0.01) / np.maximum(pulled, 0.01)
    memory[DELAY_FIT] += (reward - memory[REWARD_SEEN]) * np.log(answered)
    waiting = np.minimum(memory[WAITING] / np.maximum(exposure, 1e-9), LATE_SHARE)
    fits = ((memory[DELAY_FIT] - reward * np.log1p(-waiting)).sum(axis=1) / dispersion).tolist()

    enough = max(fits) - MARGIN
    if enough > 0.0:
        shortest = next(at for at, fit in enumerate(fits) if fit >= enough)
        memory[AWAITED] = TRUST * memory[WAITING][shortest]
    else:
        memory[AWAITED] = 0.0
