"""The judge's rules of what a decision showed and earned, once it has collected its feedback.

In each step `queue[:queued]` is the record's feedback in order of time, and the decision has the
events whose `owners` are `row`. New verdicts go at `count`, and the new count is returned.
"""

from typing import Any

import numpy as np

from upperhand.ledger.rules.events import AMOUNTS, CLICKS, IMPRESSION, PLACE, RATINGS, REWARD
from upperhand.ledger.rules.verdicts import METRIC, SLATE_PLACE
from upperhand.runtime.compiled import lean_step

_PLACE_BYTES = PLACE.itemsize
_ARM, _BIAS, _AFFINITY, _PROPENSITY = (field[1] for field in (PLACE.fields or {}).values())


@lean_step
def score(
    events: Any,
    queue: Any,
    queued: int,
    owners: Any,
    texts: Any,
    scales: Any,
    verdicts: Any,
    row: int,
    count: int,
) -> int:
    """Completes the decision's verdict, and adds one for each of its places and metrics."""
    decision = verdicts[row]
    selected = events[decision.selection].places if decision.selection >= 0 else 0
    named = events[decision.named].places if decision.named >= 0 else 0
    first, end = row, row + 1
    if selected or named:
        first, end = count, count + max(selected, named)
        for place in range(first, end):
            verdicts[place] = decision
            _take_place(verdicts[place], place - first + 1, events, texts, selected, named)
        count, decision.selected, decision.pulled = end, 0, 0
    else:
        if decision.named >= 0 and events[decision.named].arm != decision.selected:
            shown = events[decision.named]
            decision.arm, decision.propensity, decision.affinity = shown.arm, shown.value, 1.0
        decision.exposure = decision.affinity

    for at in range(queued):
        event = events[queue[at]]
        if owners[queue[at]] == row:
            is_used = event.type == IMPRESSION
            for place in range(first, end):
                verdict = verdicts[place]
                if _is_for(event, verdict):
                    verdict.pulled, is_used = 1, True
                    verdict.discount = max(verdict.discount, event.discount)
            if not is_used:  # it names a place that the slate lacks
                owners[queue[at]] = -1

    reward_type, highest = scales[decision.experiment, 0], scales[decision.experiment, 1]
    for place in range(first, end):
        verdict, metrics = verdicts[place], count
        _earn(verdict, events, queue, queued, owners, row, reward_type, highest)
        for at in range(queued):
            event = events[queue[at]]
            is_new = event.metric > 0 and owners[queue[at]] == row and _is_for(event, verdict)
            for other in range(metrics, count):
                is_new = is_new and verdicts[other].metric != event.metric
            if is_new:
                verdicts[count] = verdict
                metric, count = verdicts[count], count + 1
                metric.type, metric.metric, metric.parent = METRIC, event.metric, place
                metric.selected = metric.pulled = metric.rewarded_at = 0
                metric_type = AMOUNTS if event.cap else CLICKS
                _earn(metric, events, queue, queued, owners, row, float(metric_type), event.cap)
    return count


@lean_step
def _take_place(
    verdict: Any, position: int, events: Any, texts: Any, selected: int, named: int
) -> None:
    """A slate that an impression names takes the place of the one that was selected."""
    verdict.type, verdict.position, verdict.selected, verdict.arm = SLATE_PLACE, position, 0, 0
    if position <= selected:
        _read_place(verdict, events[verdict.selection], texts)
        verdict.selected = verdict.arm
    if position <= named:
        drawn = verdict.propensity, verdict.affinity, verdict.exposure
        _read_place(verdict, events[verdict.named], texts)
        if verdict.arm == verdict.selected:
            verdict.propensity, verdict.affinity, verdict.exposure = drawn
    elif named:
        verdict.arm = verdict.pulled = 0
    if position > selected or not verdict.arm:
        verdict.pulled = 0


@lean_step
def _read_place(verdict: Any, event: Any, texts: Any) -> None:
    at = event.text_at + event.text - (event.places - verdict.position + 1) * _PLACE_BYTES
    verdict.arm = _unsigned(texts, at + _ARM, 4)
    verdict.propensity = np.uint64(_unsigned(texts, at + _PROPENSITY, 8)).view(np.float64)
    affinity = np.uint32(_unsigned(texts, at + _AFFINITY, 4)).view(np.float32)
    verdict.affinity = affinity if event.model else 1.0
    bias = np.uint32(_unsigned(texts, at + _BIAS, 4)).view(np.float32)
    verdict.exposure = verdict.affinity * bias


@lean_step
def _unsigned(texts: Any, at: int, width: int) -> int:
    number = 0
    for byte in range(width):
        number |= int(np.int64(texts[at + byte])) << 8 * byte
    return number


@lean_step
def _is_for(event: Any, verdict: Any) -> bool:
    """Whether a decision's feedback bears on this place of it."""
    if not verdict.position:
        return True
    if not verdict.arm:
        return False
    if event.positions:
        return bool(event.positions >> verdict.position & 1)
    return bool(event.type == IMPRESSION or event.arm == verdict.arm)


@lean_step
def _earn(
    verdict: Any,
    events: Any,
    queue: Any,
    queued: int,
    owners: Any,
    row: int,
    reward_type: float,
    highest: float,
) -> None:
    total = 0.0
    for at in range(queued):
        event = events[queue[at]]
        if owners[queue[at]] != row or not _rewards(event, verdict):
            continue
        if reward_type == RATINGS:
            total, verdict.observed = event.value, 1
        elif reward_type == CLICKS:
            total = 1.0 if event.value > 0 else total
        else:
            is_corrected = False
            for later in range(at + 1, queued if event.reward_id else 0):
                other = events[queue[later]]
                if other.reward_id == event.reward_id and owners[queue[later]] == row:
                    is_corrected |= _rewards(other, verdict)
            total += 0.0 if is_corrected else event.value
        if event.value and not verdict.rewarded_at:
            verdict.rewarded_at = event.time
    verdict.reward = min(max(total, 0.0), highest) if reward_type == AMOUNTS else total
    if verdict.pulled and reward_type != RATINGS:  # silence is a reward of 0
        verdict.observed = 1


@lean_step
def _rewards(event: Any, verdict: Any) -> bool:
    return bool(event.type == REWARD and event.metric == verdict.metric and _is_for(event, verdict))
