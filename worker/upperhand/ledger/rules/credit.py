"""Turns the judge's verdicts into changes of the counters, and observations for the policies."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from upperhand.ledger.counters.journal import (
    ARM_CHANGE,
    OBSERVATION,
    TALLY_CHANGE,
    Changes,
    Rows,
    Table,
)
from upperhand.ledger.rules.events import FULL_WEIGHT, RATING, Indices
from upperhand.ledger.rules.verdicts import DECISION, METRIC, STRAY, Verdicts
from upperhand.runtime.compiled import lean_kernel, lean_step

# The sums of all tables are gathered in one. Its first column says which a row is of: one of
# these three, plus three times the code of the facet.
_TOTALS, _TALLIES, _OBSERVATIONS, _KINDS = range(4)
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
    (field, names, np.array([_COLUMNS.index(name) for name in names]))
    for field, names in [
        ("totals", ARM_CHANGE),
        ("tallies", TALLY_CHANGE),
        ("observations", OBSERVATION),
    ]
]
_ROWS_A_VERDICT, _ROWS_A_METRIC = 7, 2
# Observations are rounded, so that those of a batch make few rows.
_TIME_STEP, _DELAY_STEPS_A_DOUBLING = 64, 4
_NO_METRICS, _NONE_DROPPED = np.zeros((0, 0, 2), np.int64), np.empty(0)


def credit(
    before: Verdicts, after: Verdicts, dropped: Rows | None = None, metrics: Indices = _NO_METRICS
) -> Changes:
    """What changes when `after` takes the place of `before`.

    `dropped` has the experiment of each piece of feedback that there was no room for.
    `metrics[experiment]` has the code and the start of each of its metrics, and then zeros. A pull
    counts for each that had started when it opened.
    """
    return _sum(before, after, False, _NONE_DROPPED if dropped is None else dropped, metrics)


def credit_closing(closing: Verdicts, metrics: Indices = _NO_METRICS) -> Changes:
    """What changes when these close. Their counts stand, and become final."""
    changes = _sum(closing[:0], closing, True, _NONE_DROPPED, metrics)
    for own in changes, *changes.facets.values():
        own.closed, own.totals = own.totals, None
    return changes


def _sum(
    before: Verdicts, after: Verdicts, closing: bool, dropped: Rows, metrics: Indices
) -> Changes:
    each = _ROWS_A_VERDICT + _ROWS_A_METRIC * metrics.shape[1]
    most = each * (len(before) + len(after)) + len(dropped)
    sums, slots = np.empty((most, len(_COLUMNS))), np.zeros(2 << most.bit_length(), np.int32)
    sums = sums[: _gather(before, after, closing, dropped, metrics, sums, slots)]
    sums = sums[np.lexsort((sums[:, 1], sums[:, 0]))]
    changes, tables = Changes(), sums[:, 0]
    bounds = [0, *((tables[1:] != tables[:-1]).nonzero()[0] + 1).tolist(), len(sums)]
    for start, end in pairwise(bounds if len(sums) else ()):
        code, kind = divmod(int(tables[start]), _KINDS)
        field, names, places = _TABLES[kind]
        own = changes.facets.setdefault(code, Changes()) if code else changes
        setattr(own, field, Table.of(names, sums[start:end].take(places, axis=1)))
    return changes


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
def _add(verdict: Any, sign: float, closing: bool, metrics: Any, sums: Any, slots: Any) -> None:
    experiment, observes = verdict.experiment, not closing
    for place in range(metrics.shape[1] if experiment < len(metrics) else 0):
        metric, since = metrics[experiment, place, 0], metrics[experiment, place, 1]
        if metric and verdict.opened >= since:
            if verdict.metric == metric:
                _add_reward(verdict, metric, sign, observes, sums, slots)
            elif verdict.pulled and verdict.type != METRIC:
                _add_pull(verdict, metric, sign, 1, 1.0, observes, sums, slots)
    if verdict.type == METRIC:
        return
    is_decision, is_stray = verdict.type == DECISION, verdict.type == STRAY
    row, held = _row(sums, slots, (_TALLIES, experiment, 0, 0, 0)), -sign if closing else sign
    sums[row, _OPEN] += held * is_decision
    sums[row, _WAITING] += held * is_stray
    sums[row, _UNPROMPTED] += held * (verdict.type == RATING)
    if closing:
        sums[row, _OUTCOMES] += verdict.pulled or verdict.type == RATING
        sums[row, _UNMATCHED] += is_stray

    # A position's counters are for learning its bias, so their exposure leaves that out.
    for is_position in range(2 if verdict.position else 1):
        code = verdict.position * is_position
        if verdict.selected:
            key = _TOTALS + _KINDS * code, experiment, verdict.selected - 1, 0, 0
            sums[_row(sums, slots, key), _SELECTIONS] += sign
        if verdict.pulled:
            exposure, own = verdict.affinity if code else verdict.exposure, observes and not code
            _add_pull(verdict, code, sign, verdict.observed, exposure, own, sums, slots)
            _add_reward(verdict, code, sign, own, sums, slots)


@lean_step
def _add_pull(
    verdict: Any,
    code: int,
    sign: float,
    observed: int,
    exposure: float,
    observes: bool,
    sums: Any,
    slots: Any,
) -> None:
    experiment, arm = verdict.experiment, verdict.arm - 1
    row = _row(sums, slots, (_TOTALS + _KINDS * code, experiment, arm, 0, 0))
    sums[row, _PULLS] += sign
    sums[row, _SHOWN] += sign * (verdict.arm == verdict.selected)
    sums[row, _OBSERVED] += sign * observed
    sums[row, _EXPOSURE] += sign * observed * exposure
    if observes and observed:
        row, weight = _observation(verdict, code, 0, sums, slots)
        sums[row, _COUNT] += sign * weight
        sums[row, _EXPOSURE] += sign * weight * exposure


@lean_step
def _add_reward(
    verdict: Any, code: int, sign: float, observes: bool, sums: Any, slots: Any
) -> None:
    reward = verdict.reward
    if not reward:
        return
    row = _row(sums, slots, (_TOTALS + _KINDS * code, verdict.experiment, verdict.arm - 1, 0, 0))
    sums[row, _REWARD_SUM] += sign * reward
    sums[row, _REWARD_SQUARES] += sign * reward * reward
    if observes:
        steps = _DELAY_STEPS_A_DOUBLING * math.log2(max(verdict.rewarded_at - verdict.opened, 1))
        delay = int(2.0 ** (math.floor(steps + 0.5) / _DELAY_STEPS_A_DOUBLING))
        row, weight = _observation(verdict, code, delay, sums, slots)
        sums[row, _REWARD] += sign * weight * reward
        sums[row, _SQUARES] += sign * weight * reward * reward


@lean_step
def _observation(verdict: Any, code: int, delay: int, sums: Any, slots: Any) -> tuple[int, float]:
    """Its row, and its user's weight."""
    opened = verdict.opened - verdict.opened % _TIME_STEP
    key = _OBSERVATIONS + _KINDS * code, verdict.experiment, verdict.arm - 1, opened, delay
    return _row(sums, slots, key), (FULL_WEIGHT - verdict.discount) / FULL_WEIGHT


@lean_kernel
def _gather(
    before: Any, after: Any, closing: bool, dropped: Any, metrics: Any, sums: Any, slots: Any
) -> int:
    for place in range(len(before)):
        _add(before[place], -1.0, closing, metrics, sums, slots)
    for place in range(len(after)):
        _add(after[place], 1.0, closing, metrics, sums, slots)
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
