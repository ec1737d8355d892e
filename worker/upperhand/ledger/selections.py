"""Selections that were made without this ledger, as events: lost ones, and `unavailable` ones."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain

import msgspec
import numpy as np

from upperhand.inputs.checks import DECODING_ERRORS
from upperhand.ledger.choosing.baseline import discount_defaults
from upperhand.ledger.choosing.drafting import contexts_of, note_users
from upperhand.ledger.choosing.slates import stored_slate
from upperhand.ledger.feedback import set_experiments
from upperhand.ledger.rules.events import (
    HAS_CONTEXT,
    HOLDOUT,
    KEPT,
    LISTED,
    PULLED,
    Lists,
    NewEvents,
    policy_code,
    rows_at,
)
from upperhand.ledger.session import Session
from upperhand.ledger.users.erasing import hide_erased
from upperhand.messages import Selection, to_milliseconds
from upperhand.runtime import limits
from upperhand.runtime.sequences import grouped, picked
from upperhand.runtime.user_keys import known_users, text_keys
from upperhand.streaming.runs import Record

_decode = msgspec.json.Decoder(Selection).decode


def decode_selection(record: Record) -> Selection | None:
    """None unless the record is a selection of an arm."""
    with suppress(*DECODING_ERRORS):
        s = _decode(record.value or b"")
        is_sound = 0 <= (s.eligible or 0) < 2**31 and 0 <= (s.model or 0) < 2**31
        is_sound &= 0 <= (s.propensity or 0) <= 1 and 0 <= (s.affinity or 0) < limits.REWARD
        is_sound &= len(s.slate or ()) <= limits.SLATE
        is_sound &= all(0 < len(arm) <= limits.NAME_LENGTH for arm in _arms_of(s))
        times = map(to_milliseconds, (s.time, s.requested or s.time))
        if is_sound and s.arm and min(times) > 0:
            return s
    return None


def decode_selections(records: Iterable[Record]) -> list[Selection]:
    return list(filter(None, map(decode_selection, records)))


def recorded_selections(records: Iterable[Record]) -> list[Selection]:
    """The records of the selections topic that opened a decision, or repeated one."""
    return [selection for selection in decode_selections(records) if not selection.reason]


async def selection_events(
    event_type: int, selections: Sequence[Selection], session: Session
) -> NewEvents:
    """The selections must be of experiments that the session has. Their arms are registered."""
    experiments, mirror = session.experiments, session.mirror
    names = [selection.experiment for selection in selections]
    named = {
        experiments[name].roster: experiments[name].unknown(
            chain.from_iterable(map(_arms_of, picked(selections, places)))
        )
        for name, places in grouped(names).items()
    }
    await mirror.store.patiently(lambda: mirror.register_arms(named), seen_by="arms")

    numbers = [experiments[name].roster.numbers for name in names]
    users = known_users([selection.user for selection in selections])
    new = NewEvents.blank(event_type, [selection.id for selection in selections], users)
    events, pairs = new.events, list(zip(selections, numbers, strict=True))
    events["time"] = [to_milliseconds(s.time) for s in selections]
    events["lead"] = (
        events["time"] - [to_milliseconds(s.requested or s.time) for s in selections]
    ).clip(0)
    events["arm"] = [own.get(str(s.arm), 0) for s, own in pairs]
    events["policy"] = [policy_code(s.policy) for s in selections]
    events["value"] = [s.propensity or 0 for s in selections]
    for field in "eligible", "model", "affinity":
        events[field] = [getattr(s, field) or 0 for s in selections]
    events["flags"] = [
        PULLED * experiments[s.experiment].rules.pull_at_selection
        | HOLDOUT * s.holdout
        | LISTED * bool(s.arms or s.exclude)
        | HAS_CONTEXT * bool(s.context)
        | KEPT * s.sticky
        for s in selections
    ]
    set_experiments(new, names, experiments)
    events["suggested"] = [own.get(s.suggested or "", 0) for s, own in pairs]
    for name, places in grouped(names).items():
        own_events = rows_at(events, np.array(places))
        note_users(experiments[name], own_events, text_keys(picked(users, places)))
        discount_defaults(experiments[name], own_events)
        events[places] = own_events
    if any(s.arms or s.exclude for s in selections):
        new.details["arms"] = _numbered((s.arms, own) for s, own in pairs)
        new.details["exclude"] = _numbered((s.exclude, own) for s, own in pairs)
    if any(contexts := contexts_of(selections)):
        new.details["context"] = contexts
    if any(s.slate for s in selections):
        new.details["slate"] = [
            s.slate and stored_slate(experiments[s.experiment], s.slate) for s in selections
        ]
    hide_erased(new, session)
    return new


def _arms_of(s: Selection) -> list[str]:
    places = (place.arm for place in s.slate or ())
    return [*filter(None, (s.arm, s.suggested)), *(s.arms or ()), *places]


def _numbered(lists: Iterable[tuple[list[str] | None, dict[str, int]]]) -> Lists:
    return [[own[arm] for arm in arms or () if arm in own] or None for arms, own in lists]
