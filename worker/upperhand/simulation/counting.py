"""What the ledger would count of a simulation's selections."""

import numpy as np

from upperhand.ledger.counters.journal import ARM_CHANGE, OBSERVATION
from upperhand.ledger.rules.credit import credit
from upperhand.ledger.rules.events import AMOUNTS
from upperhand.ledger.rules.judge import judge
from upperhand.policies import Counter, Observed, Statistics, Totals
from upperhand.policies.inputs import Ints
from upperhand.simulation.visitors import Visitors


class Position:
    """One position of the decisions: its visitors, and its own counters."""

    def __init__(self, visitors: Visitors, totals: Totals, high: float) -> None:
        self.visitors, self._totals = visitors, totals
        self._scales = np.array([[AMOUNTS, high]], np.float64)  # a click is an amount of 1

    def show(self, chosen: Ints, done: int, bias: float, statistics: Statistics) -> None:
        """Counts these selections, and the rewards that now arrive. `bias` is the known one."""
        events, after, before = self.visitors.respond(chosen, done)
        old, new = (judge(events, starts, ends, self._scales) for starts, ends in (before, after))
        changes = credit(old.verdicts, new.verdicts)
        if changes.totals:
            rows = changes.totals.read(ARM_CHANGE)
            arms, amounts = rows[:, 1].astype(np.intp), rows[:, 2:].copy()
            self._totals[arms] += amounts
            amounts[:, Counter.EXPOSURE] *= bias
            statistics.totals[arms] += amounts
        if changes.observations:
            observations = changes.observations.read(OBSERVATION)[:, 1:].copy()
            observations[:, Observed.EXPOSURE] *= bias
            statistics.evidence.add(observations)
