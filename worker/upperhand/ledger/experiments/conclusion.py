"""Which arm an experiment concludes with."""

import numpy as np

from upperhand.config import Experiment
from upperhand.evaluation.verdict import leader_of
from upperhand.ledger.choosing.slates import with_positions
from upperhand.ledger.counters.roster import Roster
from upperhand.policies import Counter, summarise


def leader(roster: Roster, settings: Experiment, now: int, or_any: bool = False) -> str | None:
    """The verdict's leader. While nothing is known there is none, or else the first arm in play."""
    if not roster.arms:
        return None
    roster.configure(settings)
    if roster.reviewed_at != roster.changed_at:
        roster.review(now)
    statistics = with_positions(roster.statistics(settings), roster, settings)
    worth = statistics.unit_reward * (summarise(roster.rules, statistics).mean - settings.low)
    tried = statistics.totals[:, [Counter.OBSERVED, Counter.IMPORTED_PULLS]].T
    found = leader_of(worth, tried[0] if tried[0].any() else tried[1], statistics.in_play)
    if found is None and or_any and statistics.in_play.any():
        found = int(np.argmax(statistics.in_play))
    return None if found is None else roster.arms[found]
