"""The arms' imported totals, which imports replace one after another with no lock."""

from collections.abc import Mapping, Sequence

import numpy as np

from upperhand.ledger.journal import Tally, adjustment
from upperhand.ledger.mirror import Mirror
from upperhand.policies import Counter

Sums = Mapping[str, Sequence[float]]
"""Each arm's pulls, reward sum and sum of squares."""
IMPORTED = [Counter.IMPORTED_PULLS, Counter.IMPORTED_REWARD_SUM, Counter.IMPORTED_REWARD_SQUARES]


async def next_turn(mirror: Mirror, experiment: str) -> int:
    """Take it before reading the log. Only one caller can then set the totals with it."""
    await mirror.refresh()
    return mirror.rosters[experiment].tally(Tally.IMPORTS)


async def set_imported(
    mirror: Mirror, experiment: str, turn: int, logged: Sums, added: Sums, turns: int = 1
) -> bool:
    """Atomic, and moves the turn on by `turns`. False if another import has used this turn.

    `logged` is what the log holds, with the rows that were just `added`. An arm that has more than
    that has rows which have expired, and keeps them.
    """
    roster = mirror.rosters[experiment]
    await mirror.register_arms({roster: list(logged)})
    await mirror.refresh()
    in_log, new = (
        np.array([sums.get(arm, (0, 0, 0)) for arm in roster.arms]).reshape(-1, 3)
        for sums in (logged, added)
    )
    missing, change = in_log - roster.totals[:, IMPORTED], np.zeros_like(roster.totals)
    change[:, IMPORTED] = np.where(missing[:, :1] >= new[:, :1], missing, new)
    changes = adjustment(roster.number, change, {Tally.IMPORTS: turns})
    token = f"import {roster.number} {roster.since} {turn}"
    return await mirror.ledger.add_once(token, changes.encode())
