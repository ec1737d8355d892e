"""An archived experiment's counters as plain numbers, and their way back if it is reopened."""

import numpy as np

from upperhand.control.archive import Remains
from upperhand.ledger.counters.facets import MAIN
from upperhand.ledger.counters.journal import OBSERVATION, Changes, Table, Tally, adjustment
from upperhand.ledger.counters.mirror import Mirror
from upperhand.ledger.counters.roster import Roster
from upperhand.policies import Counter

_OBSERVED = [Counter.OBSERVED, Counter.EXPOSURE, Counter.REWARD_SUM, Counter.REWARD_SQUARES]


def counters_of(roster: Roster, arms: list[str]) -> dict[int, list[list[float]]]:
    """For the reward and each facet, a row for each of these arms. Whole numbers pack smaller."""
    rows = [roster.numbers[arm] - 1 for arm in arms]
    return {
        code: [
            [int(n) if n.is_integer() else n for n in np.trim_zeros(row, "b").tolist()]
            for row in roster.facet(code).totals[rows]
        ]
        for code in (MAIN, *roster.facets)
    }


async def restore_totals(mirror: Mirror, roster: Roster, remains: Remains, time: int) -> None:
    """Once, and only to a roster that has counted nothing. They become one period's evidence."""
    if roster.totals.any() or roster.tallies.any():
        return
    arms, figures = list(remains.figures["arms"]), remains.figures["arms"]
    await mirror.register_arms({roster: [a for a in arms if figures[a]["state"] != "removed"]})
    changes = {code: _changes(roster, arms, rows, time) for code, rows in remains.counters.items()}
    whole = changes.pop(MAIN)
    imported = sum(arm["imported_pulls"] for arm in figures.values())
    tallies = {
        Tally.OUTCOMES: remains.figures["outcomes"] - imported,
        Tally.UNMATCHED: remains.figures["unmatched"],
    }
    whole.tallies = adjustment(roster.number, roster.totals[:0], tallies).tallies
    whole.facets = changes
    await mirror.ledger.add_once(f"reopened {roster.number} {roster.since}", whole.encode())


def _changes(roster: Roster, arms: list[str], rows: list[list[float]], time: int) -> Changes:
    counters = np.zeros_like(roster.totals)
    for arm, row in zip(arms, rows, strict=True):
        if number := roster.numbers.get(arm):
            counters[number - 1, : len(row)] = row
    changes = adjustment(roster.number, counters, {})
    if len(seen := np.flatnonzero(counters[:, Counter.OBSERVED])):
        own = np.tile([roster.number, 0.0, time, 0.0], (len(seen), 1))
        own[:, 1] = seen
        changes.observations = Table.of(OBSERVATION, np.hstack([own, counters[seen][:, _OBSERVED]]))
    return changes
