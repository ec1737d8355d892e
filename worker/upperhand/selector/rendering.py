"""Decisions as the JSON of their selections and outcomes."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import repeat
from operator import attrgetter
from typing import NamedTuple

import msgspec
from msgspec import Raw

from upperhand.messages import Outcome, Selection, to_time
from upperhand.runtime.sequences import picked
from upperhand.store.batch import Openings
from upperhand.store.outbox import Amendments, Pulls
from upperhand.store.records import Closed, Decision
from upperhand.store.roster import Roster

Rosters = Mapping[int, Roster]

REASONS = NO_ARM, PAUSED, OVERLOADED, UNAVAILABLE = (
    "no_eligible_arm",
    "paused",
    "overloaded",
    "unavailable",
)

encode = msgspec.json.Encoder().encode
_time = lru_cache(maxsize=1024)(to_time)
_UP_TO_THE_ARM = len(b'{"experiment":"","id":"","arm":')


class _Message(msgspec.Struct, omit_defaults=True, gc=False):
    """`arm` holds the JSON from the arm on, which is encoded once for all messages of a kind."""

    experiment: str
    id: str
    user: str | None = None
    arm: Raw = Raw()


class Answers(NamedTuple):
    """Request i gets `templates[kinds[i]]`, with its own experiment, id and user."""

    openings: Openings
    kinds: list[int]
    templates: list[Selection]
    experiments: list[str]

    def encoded(self) -> list[bytes]:
        ids, users = self.openings.ids, self.openings.users
        return _encoded(self.templates, self.experiments, self.kinds, ids, users)

    def reasons(self) -> list[tuple[str, str]]:
        """The experiment and the reason of each selection that has one."""
        if not any(map(attrgetter("reason"), self.templates)):
            return []
        pairs = ((self.experiments[kind], self.templates[kind].reason) for kind in self.kinds)
        return [(experiment, reason) for experiment, reason in pairs if reason]


def answers_of(
    openings: Openings,
    amendments: Amendments | None,
    rosters: Rosters,
    *,
    with_lists: bool = False,
) -> Answers:
    """Without amendments, the ledger was not reached.

    `with_lists` is for requests that Kafka does not have: a restored decision needs their lists.
    """
    own = picked(rosters, openings.experiments)
    reason = None if amendments else UNAVAILABLE
    templates = list(map(_selection, own, openings.decisions, repeat(reason), repeat(with_lists)))
    kinds = openings.kinds
    if amendments and (amendments.repeats or amendments.overloaded):
        kinds = kinds.copy()
        repeats = zip(amendments.repeats, amendments.originals, amendments.paused, strict=True)
        overruled = [(place, first, PAUSED if paused else None) for place, first, paused in repeats]
        overruled += [(i, openings.decisions[kinds[i]], OVERLOADED) for i in amendments.overloaded]
        for place, decision, reason in overruled:
            own.append(own[kinds[place]])
            kinds[place] = len(templates)
            templates.append(_selection(own[-1], decision, reason, with_lists))
    return Answers(openings, kinds, templates, [roster.name for roster in own])


def outcomes_of(pulls: Pulls, rosters: Rosters) -> list[bytes]:
    own, users = picked(rosters, pulls.experiments), pulls.users
    if joined := {kind: d.verdict for kind, d in enumerate(pulls.decisions) if d.verdict}:
        users = [
            _user_of(user, *joined[kind]) if kind in joined else user
            for user, kind in zip(users, pulls.kinds, strict=True)
        ]
    templates = map(_outcome, own, pulls.decisions)
    return _encoded(templates, [roster.name for roster in own], pulls.kinds, pulls.ids, users)


def _user_of(requested_by: str | None, _: object, selected: int, shown_to: str) -> str | None:
    return (requested_by if selected else None) or shown_to or None


def _encoded(
    templates: Iterable[Selection | Outcome],
    experiments: list[str],
    kinds: list[int],
    ids: list[str],
    users: list[str | None],
) -> list[bytes]:
    tails = [Raw(text[_UP_TO_THE_ARM:-1]) for text in map(encode, templates)]
    names, rests = picked(experiments, kinds), picked(tails, kinds)
    return list(map(encode, map(_Message, names, ids, users, rests)))


# Positional arguments below: where no two decisions are alike, these run for every message.


def _selection(roster: Roster, d: Decision, reason: str | None, with_lists: bool) -> Selection:
    if not d.arm:
        return Selection("", "", None, None, d.policy, _time(d.opened), reason=NO_ARM)
    arm, time = roster.names[d.arm], _time(d.opened)
    model, affinity = (d.model, d.affinity) if d.model else (None, None)
    selection = Selection(
        "", "", arm, d.propensity, d.policy, time, None,
        model, d.holdout, d.eligible, affinity, reason,
    )  # fmt: skip
    if reason == PAUSED:
        selection.arm = selection.propensity = None
    elif with_lists:
        _add_lists(selection, roster, d)
    return selection


def _outcome(roster: Roster, d: Closed) -> Outcome:
    arm, time = roster.names[d.arm], _time(d.opened)
    model, affinity = (d.model, d.affinity) if d.model else (None, None)
    silence = None if roster.scale[0] == "rating" else 0.0
    outcome = Outcome(
        "", "", arm, silence, time, None, d.propensity or None, d.policy or None,
        model, d.holdout, d.eligible or None, affinity,
    )  # fmt: skip
    if d.verdict:
        reward, selected, _ = d.verdict
        outcome.reward = None if reward is False else reward
        if selected and selected != d.arm:
            outcome.selected = roster.names[selected]
    if d.only or d.exclude:
        _add_lists(outcome, roster, d)
    return outcome


def _add_lists(message: Selection | Outcome, roster: Roster, d: Decision) -> None:
    if isinstance(d.only, list):
        message.arms = picked(roster.names, d.only)
    elif isinstance(d.exclude, list):
        message.exclude = picked(roster.names, d.exclude)
