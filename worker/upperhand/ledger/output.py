"""Selections and outcomes, made from events and verdicts. The same input gives the same bytes."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from upperhand.config import Topics
from upperhand.ledger.choosing.baseline import BASELINE_POLICY
from upperhand.ledger.chunks import Chunk
from upperhand.ledger.counters.roster import Roster
from upperhand.ledger.rules.events import (
    HOLDOUT,
    INDEXED,
    KEPT,
    PLACE,
    WINNER,
    Details,
    Events,
    Indices,
    as_matrix,
    policy_code,
    rows_at,
)
from upperhand.ledger.rules.verdicts import Verdicts
from upperhand.messages import Outcome, Place, Selection, to_time
from upperhand.policies import POLICIES
from upperhand.runtime.sequences import are_alike, picked
from upperhand.streaming.publisher import RecordSet

Rosters = Mapping[int, Roster]

REASONS = NO_ARM, PAUSED, OVERLOADED, UNAVAILABLE, CONCLUDED = (
    "no_eligible_arm",
    "paused",
    "overloaded",
    "unavailable",
    "concluded",
)

encode = msgspec.json.Encoder().encode
_POLICY_NAMES = {policy_code(name): name for name in [*POLICIES, BASELINE_POLICY]}
assert len(_POLICY_NAMES) == len(POLICIES) + 1, "two policies have one code; rename the new one"
_time = lru_cache(maxsize=4096)(to_time)


def selections_of(
    drawn: Events,
    opened: Indices,
    ids: list[str],
    users: list[str | None],
    slates: Sequence[bytes | None] | None,
    rosters: Rosters,
) -> list[Selection]:
    """`drawn` has the event that holds each request's arm, and `slates` have theirs."""
    names, arms = _names(drawn["experiment"], rosters, drawn["arm"])
    columns = _how_drawn(drawn)
    propensities, policies = _or_none(drawn["value"]), _policies(drawn["policy"])
    times = map(_time, opened.tolist())
    selections = list(
        map(Selection, names, ids, arms, propensities, policies, times, users, *columns)
    )
    _add_user_details(selections, drawn, rosters)
    # An order goes by when decisions were asked for, and a rebuild may not read all requests.
    for place in (drawn["lead"] * (drawn["flags"] & INDEXED)).nonzero()[0].tolist():
        selections[place].requested = _time(int(drawn["time"][place] - drawn["lead"][place]))
    if slates:
        _add_slates(selections, drawn["experiment"], slates, rosters)
    for place in (drawn["arm"] == 0).nonzero()[0].tolist():
        s, event = selections[place], drawn[place]
        s = selections[place] = Selection(s.experiment, s.id, None, None, s.policy, s.time, s.user)
        s.reason = NO_ARM
        if event["flags"] & WINNER and (
            arm := rosters[event["experiment"]].names[event["suggested"]]
        ):
            s.arm, s.propensity, s.reason = arm, 1.0, CONCLUDED
            s.slate = [Place(arm, 1.0)] if event["positions"] else None
    return selections


def _add_slates(
    selections: list[Selection],
    experiments: Indices,
    slates: Sequence[bytes | None],
    rosters: Rosters,
) -> None:
    counts = np.array([len(slate or b"") for slate in slates]) // PLACE.itemsize
    rows = np.frombuffer(b"".join(filter(None, slates)), PLACE)
    if len(rows):
        _, arms = _names(experiments.repeat(counts), rosters, rows["arm"])
        places = list(map(Place, arms, rows["propensity"].tolist(), _or_none(rows["affinity"])))
        ends = counts.cumsum().tolist()
        for selection, start, end in zip(selections, [0, *ends], ends, strict=False):
            selection.slate = places[start:end] or None


def _add_user_details(
    messages: Sequence[Selection | Outcome], drawn: Events, rosters: Rosters
) -> None:
    for place in (drawn["flags"] & KEPT).nonzero()[0].tolist():
        messages[place].sticky = True
    if len(places := drawn["suggested"].nonzero()[0]):
        _, arms = _names(drawn["experiment"][places], rosters, drawn["suggested"][places])
        for place, arm in zip(places.tolist(), arms, strict=True):
            messages[place].suggested = arm


def outcomes_of(verdicts: Verdicts, events: Events, rows: Chunk, rosters: Rosters) -> list[Outcome]:
    """`rows` has each verdict's id, user and details."""
    arm, selected = verdicts["arm"], verdicts["selected"]
    drawn = rows_at(events, verdicts["selection"])
    drawn["affinity"] = verdicts["affinity"]
    if (arm != selected).any():
        as_matrix(drawn)[selected == 0] = 0
        drawn["policy"][arm != selected] = drawn["model"][arm != selected] = 0
        drawn["flags"][arm != selected] &= ~KEPT
    names, arms = _names(verdicts["experiment"], rosters, arm)
    rewards = _where(verdicts["observed"], verdicts["reward"])
    times = map(_time, verdicts["time"].tolist())
    details = rows.users, _or_none(verdicts["propensity"]), _policies(drawn["policy"])
    outcomes = list(
        map(Outcome, names, rows.ids, arms, rewards, times, *details, *_how_drawn(drawn))
    )
    for place in ((arm != selected) & (selected > 0)).nonzero()[0].tolist():
        outcomes[place].selected = rosters[verdicts["experiment"][place]].names[selected[place]]
    if verdicts["position"].any():
        for outcome, position in zip(outcomes, verdicts["position"].tolist(), strict=True):
            outcome.position = position or None
    _add_user_details(outcomes, drawn, rosters)
    lists: Details = {"arms": rows.arms, "exclude": rows.exclude, "context": rows.context}
    _add_details(outcomes, verdicts["experiment"], lists, rosters)
    return outcomes


def keyed_outcomes(outcomes: Mapping[str, list[bytes]], topics: Topics) -> list[RecordSet]:
    """An experiment's outcomes are keyed by its name, so that one trainer gets them all."""
    return [RecordSet.keyed(topics.outcomes, name.encode(), own) for name, own in outcomes.items()]


def copies_for_kafka(
    selections: list[Selection],
    experiments: Indices,
    users: list[str | None],
    details: Details,
    rosters: Rosters,
) -> list[bytes]:
    """Changes and encodes selections that callers have had over HTTP.

    Kafka does not have their requests, so each copy has its details. It names no erased user.
    """
    _add_details(selections, experiments, details, rosters)
    for selection, user in zip(selections, users, strict=True):
        selection.user = user
    return list(map(encode, selections))


def _add_details(
    messages: Sequence[Selection | Outcome],
    experiments: Indices,
    details: Details,
    rosters: Rosters,
) -> None:
    for message, context in zip(messages, details.get("context", ()), strict=False):
        if context:
            message.context = msgspec.Raw(context)  # type: ignore[assignment]
    for field in "arms", "exclude":
        if lists := details.get(field):
            for message, number, listed in zip(messages, experiments.tolist(), lists, strict=False):
                if listed:
                    setattr(message, field, picked(rosters[number].names, listed))


def _names(experiments: Indices, rosters: Rosters, arms: Indices) -> tuple[Any, Any]:
    """The names of the experiments, and of these arms of theirs."""
    numbers = experiments.tolist()
    if are_alike(numbers):
        return repeat(rosters[numbers[0]].name), picked(rosters[numbers[0]].names, arms.tolist())
    own = picked(rosters, numbers)
    pairs = zip(own, arms.tolist(), strict=True)
    return [roster.name for roster in own], [roster.names[arm] for roster, arm in pairs]


def _how_drawn(drawn: Events) -> tuple[Iterable[Any], ...]:
    """`model`, `holdout`, `eligible` and `affinity`, which both messages have in this order."""
    holdout = ((drawn["flags"] & HOLDOUT) > 0).tolist()
    model = drawn["model"]
    return _or_none(model), holdout, _or_none(drawn["eligible"]), _where(model, drawn["affinity"])


def _policies(codes: Indices) -> Iterable[Any]:
    return map(_POLICY_NAMES.get, codes.tolist())


def _or_none(column: Any) -> Iterable[Any]:
    return _where(column, column)


def _where(present: Any, column: Any) -> Iterable[Any]:
    """The column's values, and None where `present` is zero."""
    count = np.count_nonzero(present)
    if not count:
        return repeat(None)
    if count < len(column):
        column = column.astype(object)
        column[present == 0] = None
    values: list[Any] = column.tolist()
    return values
