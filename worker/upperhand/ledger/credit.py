"""Turns the judge's verdicts into changes of the counters, and observations for the policies."""

import math
from typing import Any

import numpy as np

from upperhand.ledger.events import FULL_WEIGHT, RATING
from upperhand.ledger.journal import (
    ARM_CHANGE,
    OBSERVATION,
    TALLY_CHANGE,
    Changes,
    Rows,
    Table,
)
from upperhand.ledger.judge import DECISION, STRAY, Verdicts
from upperhand.runtime.compiled import lean_kernel, lean_step

# The sums of all three tables are gathered in one, whose first column says which a row is of.
_TOTALS, _TALLIES, _OBSERVATIONS = range(3)
_COLUMNS = ["table", *dict.fromkeys([*OBSERVATION, *ARM_CHANGE, *TALLY_CHANGE])]
_KEY = ["table", "experiment", "arm", "opened", "delay"]
assert _COLUMNS[: len(_KEY)] == _KEY
_FIRST_SUM = len(_KEY)
_SELECTIONS, _SHOWN, _PULLS, _OBSERVED, _EXPOSURE, _REWARD_SUM, _REWARD_SQUARES = map(
    _COLUMNS.index,
    ("selections", "shown", "pulls", "observed", "exposure", "reward_sum", "reward_squares"),
)
_COUNT, _REWARD, _SQUARES = map(_COLUMNS.index, ("count", "reward", "squares"))
_OPEN, _WAITING, _OUTCOMES, _UNMATCHED, _UNPROMPTED = map(
    _COLUMNS.index, ("open", "waiting", "outcomes", "unmatched", "unprompted")
)
_TABLES = [
    (names, np.array([_COLUMNS.index(name) for name in names]))
    for names in (ARM_CHANGE, TALLY_CHANGE, OBSERVATION)
]
_ROWS_A_VERDICT = 5
# Observations are rounded, so that those of a batch make few rows.
_TIME_STEP, _DELAY_STEPS_A_DOUBLING = 64, 4


def credit(before: Verdicts, after: Verdicts, dropped: Rows | None = None) -> Changes:
    """What changes when `after` takes the place of `before`.

    `dropped` has the experiment of each piece of feedback that there was no room for.
    """
    totals, tallies, observations = _sum(before, after, False, dropped)
    return Changes(totals, None, tallies, observations)


def credit_closing(closing: Verdicts) -> Changes:
    """What changes when these close. Their counts stand, and become final."""
    closed, tallies, _ = _sum(closing[:0], closing, True, None)
    return Changes(closed=closed, tallies=tallies)


def _sum(
    before: Verdicts, after: Verdicts, closing: bool, dropped: Rows | None
) -> list[Table | None]:
    dropped = np.empty(0) if dropped is None else dropped
    most = _ROWS_A_VERDICT * (len(before) + len(after)) + len(dropped)
    sums, slots = np.empty((most, len(_COLUMNS))), np.zeros(2 << most.bit_length(), np.int32)
    sums = sums[: _gather(before, after, closing, dropped, sums, slots)]
    sums = sums[np.lexsort((sums[:, 1], sums[:, 0]))]
    bounds = sums[:, 0].searchsorted([_TOTALS, _TALLIES, _OBSERVATIONS, len(_TABLES)]).tolist()
    return [
        Table.of(names, sums[start:end].take(places, axis=1)) if start < end else None
        for (names, places), start, end in zip(_TABLES, bounds, bounds[1:], strict=False)
    ]


@lean_step
def _row(sums: Any, slots: Any, key: tuple[int, int, int, int, int]) -> int:
    """Finds or adds the key's row, by open addressing. `slots[0]` is the number of rows."""
    mixed = ((key[0] * 8191 + key[1]) * 131_071 + key[2]) * 524_287 + key[3] + key[4] * 31
    slot = (mixed * 0x2545F4914F6CDD1D >> 32) & (len(slots) - 1)
    while slot == 0 or slots[slot]:
        row, is_same = slots[slot] - 1, slot > 0
        for column in range(_FIRST_SUM):
            is_same = is_same and sums[row, column] == key[column]
        if is_same:
            return int(row)
        slot = (slot + 1) & (len(slots) - 1)
    row = slots[0]
    slots[0] = slots[slot] = row + 1
    for column in range(sums.shape[1]):
        sums[row, column] = key[column] if column < _FIRST_SUM else 0
    return int(row)


@lean_step
def _add(verdict: Any, sign: float, closing: bool, sums: Any, slots: Any) -> None:
    experiment, arm = verdict.experiment, verdict.arm - 1
    is_decision, is_stray = verdict.type == DECISION, verdict.type == STRAY
    row, held = _row(sums, slots, (_TALLIES, experiment, 0, 0, 0)), -sign if closing else sign
    sums[row, _OPEN] += held * is_decision
    sums[row, _WAITING] += held * is_stray
    sums[row, _UNPROMPTED] += held * (verdict.type == RATING)
    if closing:
        sums[row, _OUTCOMES] += verdict.pulled or verdict.type == RATING
        sums[row, _UNMATCHED] += is_stray
    if verdict.selected:
        row = _row(sums, slots, (_TOTALS, experiment, verdict.selected - 1, 0, 0))
        sums[row, _SELECTIONS] += sign
    if not verdict.pulled:
        return

    reward, row = verdict.reward, _row(sums, slots, (_TOTALS, experiment, arm, 0, 0))
    sums[row, _PULLS] += sign
    sums[row, _SHOWN] += sign * (verdict.arm == verdict.selected)
    sums[row, _OBSERVED] += sign * verdict.observed
    sums[row, _EXPOSURE] += sign * verdict.observed * verdict.exposure
    sums[row, _REWARD_SUM] += sign * reward
    sums[row, _REWARD_SQUARES] += sign * reward * reward
    if closing or not verdict.observed:
        return

    weight = sign * (FULL_WEIGHT - verdict.discount) / FULL_WEIGHT
    opened = verdict.opened - verdict.opened % _TIME_STEP
    row = _row(sums, slots, (_OBSERVATIONS, experiment, arm, opened, 0))
    sums[row, _COUNT] += weight
    sums[row, _EXPOSURE] += weight * verdict.exposure
    if reward:
        steps = _DELAY_STEPS_A_DOUBLING * math.log2(max(verdict.rewarded_at - verdict.opened, 1))
        delay = int(2.0 ** (math.floor(steps + 0.5) / _DELAY_STEPS_A_DOUBLING))
        row = _row(sums, slots, (_OBSERVATIONS, experiment, arm, opened, delay))
        sums[row, _REWARD] += weight * reward
        sums[row, _SQUARES] += weight * reward * reward


@lean_kernel
def _gather(before: Any, after: Any, closing: bool, dropped: Any, sums: Any, slots: Any) -> int:
    for place in range(len(before)):
        _add(before[place], -1.0, closing, sums, slots)
    for place in range(len(after)):
        _add(after[place], 1.0, closing, sums, slots)
    for place in range(len(dropped)):
        sums[_row(sums, slots, (_TALLIES, int(dropped[place]), 0, 0, 0)), _UNMATCHED] += 1
    kept = 0
    for row in range(slots[0]):
        has_changed = False
        for column in range(sums.shape[1]):
            has_changed |= column >= _FIRST_SUM and sums[row, column] != 0
            sums[kept, column] = sums[row, column]
        kept += has_changed
    return kept
