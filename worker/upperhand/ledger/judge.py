"""The rules of what counts. Nothing else in Upperhand knows them.

`judge` reads each record's events and gives a verdict on every decision in it, and on every piece
of feedback that belongs to none. The order in which feedback was appended changes nothing.

Live traffic, closing, recovery, `explain` and the simulator all count in the same way. They lay
events out record by record in an array of `events.EVENT`, judge the records without and with the
new events, and pass both results to `credit.credit`, which returns the difference.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from upperhand.ledger.events import (
    AMOUNTS,
    CLICKS,
    GIVEN,
    IMPRESSION,
    LISTED,
    PUBLISHED,
    PULLED,
    RATING,
    RATINGS,
    REQUEST,
    REWARD,
    Events,
    Indices,
)
from upperhand.runtime.compiled import lean_kernel, lean_step
from upperhand.runtime.limits import FEEDBACK_IN_DECISION

# The types of verdict. A rating with no decision has `RATING`, as its event does.
DECISION = 1
STRAY = 2
"""Feedback that belongs to no decision, and waits for one until it is due."""

CLOSING_STEP = 250
"""Whatever is due within one step of so many milliseconds closes together."""
NEVER = 2**62
_MOST_IDLE_REPEATS = 100

VERDICT = np.dtype(
    [
        ("type", "i8"),
        ("record", "i8"),
        ("experiment", "i8"),
        ("opened", "i8"),
        ("time", "i8"),  # of its outcome
        ("asked", "i8"),  # when the earliest request reached Kafka
        ("last_asked", "i8"),
        ("due", "i8"),
        ("closes_at", "i8"),  # the due time, rounded up to a step
        ("remind_at", "i8"),  # when a reminder must bring the record up, or NEVER
        # The next four are places among the events, or -1.
        ("selection", "i8"),  # it has the arm that the caller was given
        ("replaced", "i8"),  # it has the arm that the caller was given before that
        ("opener", "i8"),  # its chunk has the decision's user and lists, and closes it
        ("shown_to", "i8"),  # the first feedback that names a user
        ("selected", "i8"),
        ("arm", "i8"),  # the one that was shown
        ("propensity", "f8"),
        ("exposure", "f8"),
        ("discount", "i8"),
        ("pulled", "i8"),
        ("observed", "i8"),
        ("reward", "f8"),
        ("rewarded_at", "i8"),
        ("idle_repeats", "i8"),
    ]
)
Verdicts = NDArray[Any]


class Judgement(NamedTuple):
    """The verdicts in the order of their records, and what each event has to do with them."""

    verdicts: Verdicts
    owners: Indices
    """The place of the verdict that the event belongs to, or -1."""
    is_idle: NDArray[np.bool_]
    """The event is a repeat that changed nothing, and need not be kept."""


def judge(events: Events, starts: Indices, ends: Indices, scales: NDArray[np.float64]) -> Judgement:
    """Record i is `events[starts[i]:ends[i]]`, and all its events name the same `experiment`.

    `scales[experiment]` is the reward type, as `roster.scale_row` gives it, and the highest reward.
    """
    verdicts = np.zeros(int(ends.sum() - starts.sum()), VERDICT)
    owners, is_idle = np.full(len(events), -1), np.zeros(len(events), np.bool_)
    queue = np.empty(len(verdicts), np.int64)
    count = _judge(events, starts, ends, scales, verdicts, owners, is_idle, queue)
    return Judgement(verdicts[:count], owners, is_idle)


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
            _collect(events, queue, queued, verdicts, row, scales, owners)
        # An impression that names its arm opens a decision of its own, if none has taken it.
        for at in range(queued):
            event = events[queue[at]]
            if owners[queue[at]] < 0 and event.type == IMPRESSION and event.arm:
                _begin(verdicts[count], DECISION, event)
                _collect(events, queue, queued, verdicts, count, scales, owners)
                count += 1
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
    verdict.type, verdict.experiment, verdict.exposure = verdict_type, event.experiment, 1.0
    verdict.opened, verdict.due = event.time, event.time + event.window
    verdict.asked = verdict.last_asked = event.time - event.lead
    verdict.time = event.stamp or event.time
    verdict.selection = verdict.replaced = verdict.opener = verdict.shown_to = -1


@lean_step
def _give_arm(verdict: Any, event: Any, place: int) -> None:
    verdict.selection, verdict.selected, verdict.arm = place, event.arm, event.arm
    verdict.propensity, verdict.discount = event.value, event.discount
    verdict.exposure = event.affinity if event.model else 1.0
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
    if event.type == GIVEN and asked >= verdict.last_asked and event.arm != verdict.selected:
        verdict.replaced, matters = verdict.selection, True
        _give_arm(verdict, event, place)
    # A selection on the topic lacks its request's lists, so the request supplies them again.
    opener = events[verdict.opener]
    lacks_lists = opener.type == PUBLISHED and not opener.flags & LISTED
    if lacks_lists and event.flags & LISTED and event.eligible == opener.eligible:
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
def _collect(
    events: Any, queue: Any, queued: int, verdicts: Any, row: int, scales: Any, owners: Any
) -> None:
    """Gives a decision the unclaimed feedback from a window before it was asked until it is due."""
    verdict = verdicts[row]
    reward_type, highest = scales[verdict.experiment, 0], scales[verdict.experiment, 1]
    since, is_named = verdict.asked - (verdict.due - verdict.opened), False
    for at in range(queued):
        place = queue[at]
        event = events[place]
        if owners[place] >= 0 or event.type == RATING or not since <= event.time <= verdict.due:
            continue
        owners[place], verdict.pulled = row, 1
        if event.type == IMPRESSION:
            if event.arm and not is_named and event.arm != verdict.selected:
                verdict.arm, verdict.propensity, verdict.exposure = event.arm, event.value, 1.0
            is_named |= event.arm > 0
            verdict.discount = max(verdict.discount, event.discount)
            if event.text and verdict.shown_to < 0:
                verdict.shown_to = place
            continue
        if verdict.replaced >= 0 and event.time < events[verdict.selection].time:
            # The reward came before the caller had the second arm, so it is for the first.
            shown, propensity = verdict.arm, verdict.propensity
            _give_arm(verdict, events[verdict.replaced], verdict.replaced)
            if is_named:
                verdict.arm, verdict.propensity = shown, propensity
            verdict.replaced = -1
        if reward_type == RATINGS:
            verdict.reward, verdict.observed = event.value, 1
        elif reward_type == CLICKS and event.value > 0:
            verdict.reward = 1.0
        elif reward_type == AMOUNTS and not _was_counted(events, queue, at, owners):
            verdict.reward = min(verdict.reward + event.value, highest)
        if verdict.reward and not verdict.rewarded_at:
            verdict.rewarded_at = event.time
    if verdict.pulled and reward_type != RATINGS:  # silence is a reward of 0
        verdict.observed = 1


@lean_step
def _was_counted(events: Any, queue: Any, at: int, owners: Any) -> bool:
    """Whether an earlier reward of the same decision has this one's `reward_id`."""
    reward_id, owner = events[queue[at]].reward_id, owners[queue[at]]
    for earlier in range(at if reward_id else 0):
        if events[queue[earlier]].reward_id == reward_id and owners[queue[earlier]] == owner:
            return True
    return False
