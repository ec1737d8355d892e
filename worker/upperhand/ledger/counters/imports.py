"""The arms' imported totals, which imports replace one after another with no lock."""

from collections.abc import Mapping, Sequence

import numpy as np

from upperhand.ledger.counters.facets import MAIN
from upperhand.ledger.counters.journal import Rows, Tally, adjustment
from upperhand.ledger.counters.mirror import Mirror
from upperhand.ledger.counters.roster import Roster
from upperhand.policies import Counter

ArmSums = Mapping[str, Sequence[float] | Rows]
"""Each arm's pulls, reward sum and sum of squares."""
Sums = Mapping[int, ArmSums]
"""Of all rows under `MAIN`, and of each position under its number."""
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
    await mirror.register_arms({roster: list(logged[MAIN])})
    await mirror.refresh()
    own = {code: _change(roster, code, sums, added.get(code, {})) for code, sums in logged.items()}
    changes = adjustment(roster.number, own.pop(MAIN), {Tally.IMPORTS: turns})
    changes.facets = {code: adjustment(roster.number, change, {}) for code, change in own.items()}
    token = f"import {roster.number} {roster.since} {turn}"
    return await mirror.ledger.add_once(token, changes.encode())


def _change(roster: Roster, code: int, logged: ArmSums, added: ArmSums) -> Rows:
    in_log, new = (
        np.array([sums.get(arm, (0, 0, 0)) for arm in roster.arms]).reshape(-1, 3)
        for sums in (logged, added)
    )
    totals = roster.facet(code).totals
    missing, change = in_log - totals[:, IMPORTED], np.zeros_like(totals)
    change[:, IMPORTED] = np.where(missing[:, :1] >= new[:, :1], missing, new)
    return change
