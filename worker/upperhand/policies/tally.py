"""Each arm's evidence in the form that policies use, with what has happened since the review."""

from typing import NamedTuple

import numpy as np

from upperhand.policies import estimates, rewards
from upperhand.policies.estimates import AWAITED, COUNT, FAIR_EXPOSURE, FAIR_REWARD, SQUARES, SUM
from upperhand.policies.inputs import Floats, Rules, Statistics
from upperhand.runtime.compiled import kernel, step

_traffic = step(estimates.traffic)
_since = step(estimates.since)
_history = step(estimates.history)
_scaled = step(rewards.scaled)
_scatter = step(rewards.scatter)
_dispersion_of = step(rewards.dispersion_of)
_in_first_place = step(rewards.in_first_place)
_history_pulls = step(rewards.history_pulls)

# The rows of `Tally.table`.
TRIES = 0  # selections, choices made elsewhere and imported history
EXPOSURE = 1  # what the reward sum is divided by
REWARD = 2
EXPECTED = 3  # the live exposure once the selections under way have been answered
OWED = 4  # the exposure that probes should still give the arm
IMPORTED = 5  # the part of the exposure that is from imported history
ROWS = 6

AWAITED_WORTH = 0.7  # a pull whose reward is on its way narrows a bound this much of a whole one
# An arm that is observed this much more rarely than the rest is charged zeros for the shortfall.
RAREST_FAIR_SHOWING = 0.25
_NO_SLATES = np.empty(0)


class Tally(NamedTuple):
    """A column for each arm, and what holds for them all."""

    table: Floats
    dispersion: float
    """The rewards' variance over that of clicks with the same means."""
    answer_rate: float
    """The exposure that a selection yields."""


def tally(
    rules: Rules, statistics: Statistics, lifetime: bool = False, attention: float = 1.0
) -> Tally:
    """From the evidence by period, or with `lifetime` from the plain totals.

    `attention` is the exposure of an average pull, which is less than 1 in a slate.
    """
    totals, scale = statistics.totals, rewards.scale_of(rules)
    placed = statistics.placement
    slates = (placed.reach, placed.history) if placed else (_NO_SLATES, _NO_SLATES)
    table, known = np.empty((ROWS, len(totals))), statistics.evidence.estimates(len(totals))
    return Tally(table, *_fill(totals, *known, lifetime, attention, *slates, scale, table))


@kernel
def _fill(
    totals: Floats,
    reviewed: Floats,
    seen: Floats,
    forgotten: Floats,
    level: float,
    promptness: float,
    lifetime: bool,
    attention: float,
    reach: Floats,
    history: Floats,
    scale: rewards.Scale,
    table: Floats,
) -> tuple[float, float]:
    all_selections = all_shown = all_pulls = all_observed = 1.0
    for arm in range(len(totals)):
        selections, shown, pulls, observed = _traffic(totals[arm], forgotten[arm])
        all_selections += selections
        all_shown += shown
        all_pulls += pulls
        all_observed += observed
    show_rate = min(all_shown / all_selections, 1.0)
    observe_rate = min(all_observed / all_pulls, 1.0)
    if lifetime:
        seen, level = forgotten, 1.0
    pull = level * attention
    answer_rate = show_rate * observe_rate * pull

    all_deviations = all_click_deviations = 0.0
    for arm in range(len(totals)):
        exposure, count, total, squares = _since(totals[arm], seen[arm])
        total, squares = _scaled(count, total, squares, scale)
        reward, expected = total, exposure
        if not lifetime:
            known = reviewed[arm]
            expected = known[FAIR_EXPOSURE] + AWAITED_WORTH * known[AWAITED] + level * exposure
            exposure = known[FAIR_EXPOSURE] + promptness * level * exposure
            reward = known[FAIR_REWARD] + promptness * reward
            count, total, squares = (
                count + known[COUNT],
                total + known[SUM],
                squares + known[SQUARES],
            )
        exposure, reward, past = max(exposure, 0.0), max(reward, 0.0), 0.0
        if totals[arm, estimates.IMPORTED_PULLS] > 0.0:
            past, mean, square = _history(totals[arm], forgotten[arm], scale[2])
            mean, square = _scaled(1.0, mean, square, scale)
            count, total, squares = count + past, total + past * mean, squares + past * square
            if arm < len(history):
                past, mean, square = _in_first_place(past, mean, square, history[arm])
            past = _history_pulls(past, mean, square, exposure, reward)
            exposure, reward = exposure + past, reward + past * mean

        selections, shown, pulls, live = _traffic(totals[arm], forgotten[arm])
        elsewhere = max(pulls - shown, 0.0)
        in_view = show_rate * (reach[arm] if arm < len(reach) else 1.0)
        due = (selections * in_view + elsewhere) * observe_rate
        selected = totals[arm, estimates.SELECTIONS] - seen[arm, estimates.SELECTIONS]
        table[TRIES, arm] = selections + elsewhere + past
        table[EXPOSURE, arm] = exposure + pull * max(RAREST_FAIR_SHOWING * due - live, 0.0)
        table[REWARD, arm], table[IMPORTED, arm] = reward, past
        table[EXPECTED, arm] = max(expected, 0.0) + pull * max(due - live, 0.0)
        table[OWED, arm] = reviewed[arm, estimates.OWED] - selected * answer_rate
        deviations, click_deviations = _scatter(count, total, squares)
        all_deviations += deviations
        all_click_deviations += click_deviations
    return _dispersion_of(all_deviations, all_click_deviations), answer_rate
