"""The slow side of a policy, kept off the path of a choice: what to forget, and what to await."""

import numpy as np

from upperhand.policies import drift, lateness
from upperhand.policies.inputs import Floats, Rules, Totals
from upperhand.policies.memory import (
    EXPOSURE,
    EXPOSURE_SEEN,
    HISTORY_FADED,
    HISTORY_SEEN,
    IMPORTED_PULLS,
    LIVE,
    REWARD_SEEN,
    dispersion_of,
    live_reward,
    rewards,
    scale_of,
    scatter,
)
from upperhand.policies.registry import POLICIES


def review(rules: Rules, totals: Totals, memory: Floats, elapsed: float) -> Floats:
    """The memory after `elapsed` more seconds. Any cadence will do; the inputs are not changed."""
    counters, kept = totals.T.copy(), memory.T.copy()
    scale, elapsed = scale_of(rules), max(elapsed, 1e-6)
    # Totals that fell by more than a correction were rebuilt, and the memory is of other ones.
    kept *= counters[EXPOSURE] >= 0.9 * kept[EXPOSURE_SEEN] - 10.0
    imported = counters[IMPORTED_PULLS]
    kept[HISTORY_FADED] *= np.minimum(kept[HISTORY_SEEN] / np.maximum(imported, 1.0), 1.0)
    reward = live_reward(counters, scale)

    recent_lost = 0.0
    if POLICIES[rules.policy].watchful:
        evidence = rewards(counters, kept, scale)
        deviations, click_deviations = scatter(evidence[0], evidence[2], evidence[3])
        dispersion = float(dispersion_of(deviations.sum(), click_deviations.sum()))
        if rules.silence_is_zero:
            lateness.estimate(counters[EXPOSURE], reward, kept, dispersion, elapsed)
        drift.watch(counters, reward, kept, evidence, scale, dispersion)
        before, now = kept[REWARD_SEEN].sum() / dispersion, reward.sum() / dispersion
        recent_lost = drift.fraction_aged(before, now, len(totals))

    if rules.half_life is not None:
        lost = 1.0 - 0.5 ** (elapsed / rules.half_life)
        kept[:LIVE] += lost * (counters[:LIVE] - kept[:LIVE])
        kept[HISTORY_FADED] += lost * (1.0 - kept[HISTORY_FADED]) * (imported > 0)
        recent_lost += lost * (1.0 - recent_lost)

    drift.age(counters, reward, kept, recent_lost)
    kept[HISTORY_SEEN], kept[EXPOSURE_SEEN] = imported, counters[EXPOSURE]
    kept[REWARD_SEEN] = reward
    return kept.T.copy()
