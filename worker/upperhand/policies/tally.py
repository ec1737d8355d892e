"""Each arm's evidence in the form that policies use, with selections still unanswered."""

from typing import NamedTuple

import numpy as np

from upperhand.policies import memory as evidence
from upperhand.policies.compiled import kernel, step
from upperhand.policies.inputs import Floats, Rules, Statistics

_traffic = step(evidence.traffic)
_rewards = step(evidence.rewards)
_scatter = step(evidence.scatter)
_dispersion_of = step(evidence.dispersion_of)

# The rows of `Tally.table`.
TRIES = 0  # selections, choices made elsewhere and imported history
EXPOSURE = 1  # what the reward sum is divided by
REWARD = 2
EXPECTED = 3  # the exposure once the selections under way have been answered
ROWS = 4

# An arm that is observed this much more rarely than the rest is charged zeros for the shortfall.
RAREST_FAIR_SHOWING = 0.25


class Tally(NamedTuple):
    table: Floats
    dispersion: float
    """The rewards' variance over that of clicks with the same means."""
    answer_rate: float
    """The observed pulls that a selection yields."""


def tally(rules: Rules, statistics: Statistics) -> Tally:
    table = np.empty((ROWS, len(statistics.totals)))
    rates = _fill(statistics.totals, statistics.memory, evidence.scale_of(rules), table)
    return Tally(table, *rates)


@kernel
def _fill(
    totals: Floats, memory: Floats, scale: evidence.Scale, table: Floats
) -> tuple[float, float]:
    all_selections = all_shown = all_pulls = all_observed = 1.0
    for arm in range(len(totals)):
        selections, shown, pulls, observed = _traffic(totals[arm], memory[arm])
        all_selections += selections
        all_shown += shown
        all_pulls += pulls
        all_observed += observed
    show_rate = min(all_shown / all_selections, 1.0)
    observe_rate = min(all_observed / all_pulls, 1.0)

    all_deviations = all_click_deviations = 0.0
    for arm in range(len(totals)):
        selections, shown, pulls, live = _traffic(totals[arm], memory[arm])
        observed, exposure, reward, squares = _rewards(totals[arm], memory[arm], scale)
        elsewhere = max(pulls - shown, 0.0)
        due = (selections * show_rate + elsewhere) * observe_rate
        table[TRIES, arm] = selections + elsewhere + max(observed - live, 0.0)
        table[EXPOSURE, arm] = exposure + max(RAREST_FAIR_SHOWING * due - live, 0.0)
        table[REWARD, arm] = reward
        table[EXPECTED, arm] = exposure + max(due - live, 0.0)
        deviations, click_deviations = _scatter(observed, reward, squares)
        all_deviations += deviations
        all_click_deviations += click_deviations
    return _dispersion_of(all_deviations, all_click_deviations), show_rate * observe_rate
