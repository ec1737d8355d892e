"""The rules of what counts. Only this module and `earnings` know them.

`judge` reads each record's events and gives a verdict on every decision in it, and on every piece
of feedback that belongs to none. The order in which feedback was appended changes nothing.

Live traffic, closing, recovery, `explain` and the simulator all count in the same way. They lay
events out record by record in an array of `events.EVENT`, judge the records without and with the
new events, and pass both results to `credit.credit`, which returns the difference.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from upperhand.ledger.rules.earnings import score
from upperhand.ledger.rules.events import (
    GIVEN,
    HAS_CONTEXT,
    IMPRESSION,
    LISTED,
    PLACE,
    PUBLISHED,
    PULLED,
    RATING,
    REQUEST,
    REWARD,
    Events,
    Indices,
)
from upperhand.ledger.rules.verdicts import DECISION, NEVER, STRAY, VERDICT, Judgement
from upperhand.runtime.compiled import lean_kernel, lean_step
from upperhand.runtime.limits import FEEDBACK_IN_DECISION

CLOSING_STEP = 250
"""Whatever is due within one step of so many milliseconds closes together."""
_MOST_IDLE_REPEATS = 100
_PLACE_BYTES = PLACE.itemsize


def judge(
    events: Events, starts: Indices, ends: Indices, scales: NDArray[np.float64], texts: bytes = b""
) -> Judgement:
    """Record i is `events[starts[i]:ends[i]]`, and all its events name the same `experiment`.

    `scales[experiment]` is the reward type, as `roster.scale_row` gives it, and the highest reward.
    `texts` has the events' slates.
    """
    verdicts = np.zeros(_most_verdicts(events, starts, ends), VERDICT)
    owners, is_idle = np.full(len(events), -1), np.zeros(len(events), np.bool_)
    queue, data = np.empty(len(verdicts), np.int64), np.frombuffer(texts, np.uint8)
    count = _judge(events, starts, ends, scales, data, verdicts, owners, is_idle, queue)
    return Judgement(verdicts[:count], owners, is_idle)


@lean_kernel
def _most_verdicts(events: Any, starts: Any, ends: Any) -> int:
    count = 0
    for record in range(len(starts)):
        for place in range(starts[record], ends[record]):
            count += 1 + events[place].places
    return count


def closing_time(due: Any) -> Any:
    """It takes a number or an array."""
    return due + -due % CLOSING_STEP


_closing_time = lean_step(closing_time)


@lean_kernel
def _judge(
    events: Any,
    starts: Any,
    ends: Any,
    scales: Any,
    texts: Any,
    verdicts: Any,
    owners: Any,
    is_idle: Any,
    queue: Any,
) -> int:
    count = 0
    for record in range(len(starts)):
        first, queued = count, 0
        for place in range(starts[record], ends[record]):
            if events[place].type <= GIVEN:
                count = _take_selection(events, place, verdicts, first, count, owners, is_idle)
            else:
                queue[queued], queued = place, queued + 1
        _sort_by_time(events, queue, queued)
        selected = count
        if queued > FEEDBACK_IN_DECISION:
            count, queued = _set_surplus_aside(events, queue, queued, verdicts, count, owners)

        # Selected decisions take their feedback first, the earliest of them before the others.
        opened = -NEVER
        for _ in range(first, selected):
            row = -1
            for other in range(first, selected):
                is_earlier = row < 0 or verdicts[other].opened < verdicts[row].opened
                if verdicts[other].opened > opened and is_earlier:
                    row = other
            opened = verdicts[row].opened
            _collect(events, queue, queued, verdicts, row, owners)
        # An impression that names its arm opens a decision of its own, if none has taken it.
        for at in range(queued):
            event = events[queue[at]]
            if owners[queue[at]] < 0 and event.type == IMPRESSION and event.arm:
                _begin(verdicts[count], DECISION, event)
                _collect(events, queue, queued, verdicts, count, owners)
                count += 1
        for row in range(first, count):
            if verdicts[row].type == DECISION:
                count = score(events, queue, queued, owners, texts, scales, verdicts, row, count)
        for at in range(queued):
            if owners[queue[at]] < 0:
                count = _leave_alone(events, queue[at], verdicts, count, owners)

        for row in range(first, count):
            verdict = verdicts[row]
            verdict.record, verdict.closes_at = record, _closing_time(verdict.due)
            verdict.remind_at = verdict.closes_at if verdict.opener < 0 else NEVER
            if verdict.idle_repeats > _MOST_IDLE_REPEATS:
                verdict.remind_at = 0
    return count


@lean_step
def _begin(verdict: Any, verdict_type: int, event: Any) -> None:
    verdict.type, verdict.experiment, verdict.affinity = verdict_type, event.experiment, 1.0
    verdict.opened, verdict.due = event.time, event.time + event.window
    verdict.asked = verdict.last_asked = event.time - event.lead
    verdict.time = event.stamp or event.time
    verdict.selection = verdict.replaced = verdict.opener = verdict.shown_to = verdict.named = -1


@lean_step
def _give_arm(verdict: Any, event: Any, place: int) -> None:
    verdict.selection, verdict.selected, verdict.arm = place, event.arm, event.arm
    verdict.propensity, verdict.discount = event.value, event.discount
    verdict.affinity = event.affinity if event.model else 1.0
    verdict.pulled |= event.flags & PULLED


@lean_step
def _decision_for(event: Any, verdicts: Any, first: int, count: int) -> int:
    """The earliest decision that was still open when the request came, or -1 if there is none."""
    found = -1
    for row in range(first, count):
        # A selection that is read back from Kafka may be of an earlier use of the id.
        overlaps = event.type == REQUEST or verdicts[row].opened <= event.time + event.window
        is_open = verdicts[row].due >= event.time - event.lead
        if is_open and overlaps and (found < 0 or verdicts[row].due < verdicts[found].due):
            found = row
    return found


@lean_step
def _take_selection(
    events: Any, place: int, verdicts: Any, first: int, count: int, owners: Any, is_idle: Any
) -> int:
    event = events[place]
    row = owners[place] = _decision_for(event, verdicts, first, count)
    if row < 0:
        if not event.arm:
            return count
        _begin(verdicts[count], DECISION, event)
        _give_arm(verdicts[count], event, place)
        verdicts[count].opener, owners[place] = place, count
        return count + 1

    verdict, asked, matters = verdicts[row], event.time - event.lead, False
    # Feedback is for the arm that the caller was given last.
    may_differ = event.arm != verdict.selected or event.places > 0
    if event.type == GIVEN and asked >= verdict.last_asked and may_differ:
        verdict.replaced, matters = verdict.selection, True
        _give_arm(verdict, event, place)
    # A selection on the topic lacks its request's details, so the request supplies them again.
    opener = events[verdict.opener]
    lacks_details = opener.type == PUBLISHED and not opener.flags & (LISTED | HAS_CONTEXT)
    has_lists = event.flags & LISTED > 0 and event.eligible == opener.eligible
    if lacks_details and (has_lists or event.flags & HAS_CONTEXT > 0):
        verdict.opener, matters = place, True
    # Feedback may wait for the earliest request, whichever was read first.
    if asked < verdict.asked:
        verdict.asked, matters = asked, True
    verdict.last_asked = max(verdict.last_asked, asked)
    is_idle[place] = not matters
    verdict.idle_repeats += not matters
    return count


@lean_step
def _sort_by_time(events: Any, queue: Any, queued: int) -> None:
    """A Shell sort, which needs no memory and is quick on the usual one or two events."""
    gap = queued
    while gap > 1:
        gap = gap // 3 + 1
        for at in range(gap, queued):
            place, hole = queue[at], at
            key = events[place].time, events[place].order, place
            while hole >= gap:
                other = queue[hole - gap]
                if (events[other].time, events[other].order, other) < key:
                    break
                queue[hole], hole = other, hole - gap
            queue[hole] = place


@lean_step
def _set_surplus_aside(
    events: Any, queue: Any, queued: int, verdicts: Any, count: int, owners: Any
) -> tuple[int, int]:
    """Of a flood, the earliest of each type count, and the latest reward, as a rating needs."""
    latest = -1
    for at in range(queued):
        latest = at if events[queue[at]].type == REWARD else latest
    kept = rewards = others = 0
    for at in range(queued):
        is_reward = events[queue[at]].type == REWARD
        rewards, others = rewards + is_reward, others + (not is_reward)
        if (rewards if is_reward else others) <= FEEDBACK_IN_DECISION or at == latest:
            queue[kept], kept = queue[at], kept + 1
        else:
            count = _leave_alone(events, queue[at], verdicts, count, owners)
            verdicts[count - 1].due = 0
    return count, kept


@lean_step
def _leave_alone(events: Any, place: int, verdicts: Any, count: int, owners: Any) -> int:
    event, verdict = events[place], verdicts[count]
    _begin(verdict, RATING if event.type == RATING else STRAY, event)
    owners[place] = count
    return count + 1


@lean_step
def _collect(events: Any, queue: Any, queued: int, verdicts: Any, row: int, owners: Any) -> None:
    """Gives a decision the unclaimed feedback from a window before it was asked until it is due."""
    verdict = verdicts[row]
    since = verdict.asked - (verdict.due - verdict.opened)
    for at in range(queued):
        place = queue[at]
        event = events[place]
        if owners[place] >= 0 or event.type == RATING or not since <= event.time <= verdict.due:
            continue
        owners[place] = row
        if verdict.shown_to < 0 and event.text > event.context + event.places * _PLACE_BYTES:
            verdict.shown_to = place
        if event.type == IMPRESSION:
            if event.arm and verdict.named < 0:
                verdict.named = place
        elif verdict.replaced >= 0 and event.time < events[verdict.selection].time:
            # The reward came before the caller had the second arm, so it is for the first.
            _give_arm(verdict, events[verdict.replaced], verdict.replaced)
            verdict.replaced = -1
