"""Noticing that an arm has changed, with no half-life to tune.

Beside its whole record each arm has a recent one. Its clock is the experiment's clicks, not
seconds, so it suits any traffic. `ucb` probes arms by it, and drops an old record that it refutes.
Arrays have a row for each counter and a column for each arm.
"""

import numpy as np
from numpy.typing import NDArray

from upperhand.policies.inputs import Floats
from upperhand.policies.memory import (
    AWAITED,
    EXPOSURE,
    HISTORY_FADED,
    LIVE,
    OBSERVED,
    OLD_EXPOSURE,
    OLD_REWARD,
    OLD_SELECTIONS,
    RESTARTED,
    REWARD_SQUARES,
    REWARD_SUM,
    SELECTIONS,
    WITNESS,
    Scale,
)

# The recent record spans about a fifth of all clicks so far, counted from this many for each arm.
HEAD_START = 400.0
PARTS = 5.0
STANDARD_ERRORS = 5.0  # between an arm's recent and old means
NATS = 8.0  # that it has moved against the other arms, too
MOST_AWAITED_OF_RECENT = 0.15  # beyond it, recent rewards are mostly not those of recent pulls
WITNESSES, WITNESS_CLICKS = 3, 25.0
STAYS_RECENT = 0.1  # after a change, so that a record that still straddles it is soon cut again


def fraction_aged(clicks_before: float, clicks: float, arms: int) -> float:
    """The fraction of the recent record that has become old between two counts of clicks."""
    start = HEAD_START * max(arms, 10)
    return float(1.0 - min((start + clicks_before) / (start + clicks), 1.0) ** PARTS)


def watch(
    counters: Floats,
    live_reward: Floats,
    memory: Floats,
    evidence: tuple[Floats, Floats, Floats, Floats],
    scale: Scale,
    dispersion: float,
) -> None:
    """Leaves only the recent record of each arm that has changed while the others have not.

    When all arms move together, the cause is the hour of the day or rewards that are held up.
    """
    _, exposure, reward, squares = evidence
    recent = np.maximum(counters[EXPOSURE] - memory[OLD_EXPOSURE], 1.0)
    recent_reward = np.maximum(live_reward - memory[OLD_REWARD], 0.0)
    old = np.maximum(exposure - recent, 1.0)
    recent_mean, old_mean = recent_reward / recent, np.maximum(reward - recent_reward, 0.0) / old
    # The noise is taken at whichever likely mean has more, since a few clicks are far from normal.
    mean, between = (
        (reward + dispersion / 2) / (exposure + dispersion),
        (recent_mean + old_mean) / 2,
    )
    noise = dispersion * np.maximum(mean * (1 - mean), between * (1 - between))
    moved = (recent_mean - old_mean) ** 2 > STANDARD_ERRORS**2 * noise * (1 / recent + 1 / old)
    suspects = (moved & (np.minimum(recent, old) > 10.0)).nonzero()[0]
    memory[WITNESS] = 0.0
    if not len(suspects) or memory[AWAITED].sum() > MOST_AWAITED_OF_RECENT * recent.sum():
        return

    # A leader that seems to fall has had nearly all the traffic, so nothing can be compared with
    # it. Start the recent records afresh, and if it stays low, try the arms that might be better.
    leader, *others = np.argsort(-reward / (exposure + 1 / mean.mean()))[: WITNESSES + 1]
    if leader in suspects and recent_mean[leader] < old_mean[leader]:
        if memory[RESTARTED, leader] < 0.5:
            age(counters, live_reward, memory, 1.0)
            memory[RESTARTED, leader] = 1.0
            return
        memory[WITNESS, others] = WITNESS_CLICKS * (mean[others] > recent_mean[leader])

    usual = np.where(moved & (old > 10.0), old_mean, mean)
    nats = _apart(recent_reward, recent * usual, suspects) / dispersion
    arms = suspects[nats > NATS * (1 - between[suspects])]
    low, span, _ = scale
    left = counters[:LIVE, arms] - memory[:LIVE, arms]
    left *= recent[arms] / np.maximum(left[EXPOSURE], recent[arms])
    total = span * recent_reward[arms]
    typical = span * squares[arms] / np.maximum(reward[arms], 1e-300)
    left[REWARD_SUM] = total + low * left[OBSERVED]
    left[REWARD_SQUARES] = total * (typical + 2 * low) + low * low * left[OBSERVED]
    memory[:LIVE, arms] = counters[:LIVE, arms] - left
    memory[HISTORY_FADED, arms] = 1.0
    lost = np.zeros(len(mean))
    lost[arms] = 1.0 - STAYS_RECENT
    age(counters, live_reward, memory, lost)


def age(counters: Floats, live_reward: Floats, memory: Floats, lost: Floats | float) -> None:
    """Moves a fraction of the recent record into the old one."""
    memory[RESTARTED] *= 1.0 - lost
    memory[OLD_SELECTIONS] += lost * (counters[SELECTIONS] - memory[OLD_SELECTIONS])
    memory[OLD_EXPOSURE] += lost * (counters[EXPOSURE] - memory[OLD_EXPOSURE])
    memory[OLD_REWARD] += lost * (live_reward - memory[OLD_REWARD])


def _apart(rewards: Floats, expected: Floats, arms: NDArray[np.intp]) -> Floats:
    """The log likelihood ratio that each arm's part of the rewards is not the part expected."""
    got, due = (np.array([x[arms], np.maximum(x.sum() - x[arms], 0)]) for x in (rewards, expected))
    got, due = got + 1e-12, due + 1e-12
    nats: Floats = (got * np.log(got * due.sum(axis=0) / (due * got.sum(axis=0)))).sum(axis=0)
    return nats
