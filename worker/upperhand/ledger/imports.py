"""The arms' imported totals, which imports replace one after another with no lock."""

from collections.abc import Mapping, Sequence

import numpy as np

from upperhand.ledger.journal import Tally, adjustment
from upperhand.ledger.mirror import Mirror
from upperhand.policies import Counter

IMPORTED = [Counter.IMPORTED_PULLS, Counter.IMPORTED_REWARD_SUM, Counter.IMPORTED_REWARD_SQUARES]


async def next_turn(mirror: Mirror, experiment: str) -> int:
    """Take it before reading the log. Only one caller can then set the totals with it."""
    await mirror.refresh()
    return mirror.rosters[experiment].tally(Tally.IMPORTS)


async def set_imported(
    mirror: Mirror,
    experiment: str,
    turn: int,
    totals: Mapping[str, Sequence[float]],
    turns: int = 1,
) -> bool:
    """Atomic, and moves the turn on by `turns`. False if another import has used this turn."""
    roster = mirror.rosters[experiment]
    await mirror.register_arms({roster: list(totals)})
    await mirror.refresh()
    wanted = np.array([totals.get(arm, (0, 0, 0)) for arm in roster.arms]).reshape(-1, 3)
    change = np.zeros_like(roster.totals)
    change[:, IMPORTED] = wanted - roster.totals[:, IMPORTED]
    changes = adjustment(roster.number, change, {Tally.IMPORTS: turns})
    return await mirror.ledger.add_once(f"import {roster.number} {turn}", changes.encode())
