"""Drafts an arm for each request. The judge has the last word, since only it knows the repeats."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, chain
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from upperhand.ledger.admission import Experiments
from upperhand.ledger.choosing.baseline import give_baseline
from upperhand.ledger.choosing.personalising import personalise
from upperhand.ledger.choosing.slates import draft_slates
from upperhand.ledger.experiments.served import ServedExperiment, ServedModel
from upperhand.ledger.rules.events import (
    FULL_WEIGHT,
    HAS_CONTEXT,
    HOLDOUT,
    INDEXED,
    LISTED,
    PULLED,
    REQUEST,
    STICKY,
    WINNER,
    Details,
    Events,
    NewEvents,
    policy_code,
    rows_at,
)
from upperhand.messages import Request
from upperhand.policies import Batch, Eligibility, choose, in_holdout
from upperhand.runtime.sequences import grouped, picked
from upperhand.runtime.user_keys import known_users, text_keys

_experiment, _id, _user = attrgetter("experiment"), attrgetter("id"), attrgetter("user")
_lists, _context = attrgetter("arms", "exclude"), attrgetter("context")
_encode = msgspec.json.Encoder().encode
_HOLDOUT_POLICY = policy_code("even")


class Chooser:
    """Asks each experiment's policy, with the models that serve."""

    def __init__(self, models: Mapping[str, ServedModel]) -> None:
        self.crowd = 1
        """How many selectors choose at once."""
        self._models = models
        self._rng = np.random.default_rng()

    def draft(self, experiments: Experiments, requests: Sequence[Request], now: int) -> NewEvents:
        """The events are in the requests' order."""
        users = known_users(list(map(_user, requests)))
        new = NewEvents.blank(REQUEST, list(map(str, map(_id, requests))), users)
        events, keys = new.events, text_keys(users)
        events["time"] = now
        groups = grouped(list(map(_experiment, requests)))
        if len(groups) == 1:
            new.details = self._draft(experiments[next(iter(groups))], requests, keys, events, now)
            return new

        order, start = list(chain.from_iterable(groups.values())), 0
        keys = keys[order]
        for name, places in groups.items():
            own = slice(start, start := start + len(places))
            some = picked(requests, places)
            details = self._draft(experiments[name], some, keys[own], events[own], now)
            for detail, values in details.items():
                if detail not in new.details:
                    new.details[detail] = [None] * len(requests)
                for place, value in zip(places, values, strict=True):
                    new.details[detail][place] = value
        new.events = rows_at(events, np.argsort(order).astype(np.int64))
        return new

    def _draft(
        self,
        experiment: ServedExperiment,
        requests: Sequence[Request],
        keys: Any,
        events: Events,
        now: int,
    ) -> Details:
        """Fills in the events of one experiment's requests."""
        experiment.update()
        settings, batch = experiment.settings, Batch(len(requests), self.crowd)
        events["experiment"], events["window"] = experiment.number, experiment.record.window_at(now)
        events["policy"], events["eligible"] = policy_code(settings.policy), experiment.in_play
        if experiment.winner is not None:
            events["flags"] = WINNER
            events["suggested"] = experiment.roster.numbers.get(experiment.winner, 0)
            events["positions"] = bool(settings.slate)
            return {}

        events["flags"] = PULLED * experiment.rules.pull_at_selection
        note_users(experiment, events, keys)
        details: Details = {}
        if list(map(_lists, requests)).count((None, None)) < len(requests):
            batch.eligibility, details = _eligibility(experiment, requests, events)
        if settings.context and any(contexts := contexts_of(requests)):
            details["context"] = contexts
            events["flags"] |= HAS_CONTEXT * np.array(list(map(bool, contexts)))
        if settings.holdout:
            # A visitor with no name is a user of their own.
            who = keys if keys.all() else np.where(keys, keys, _id_keys(requests))
            held_out = in_holdout(who, experiment.name, settings.holdout)
            events["flags"] |= HOLDOUT * held_out
            events["policy"][held_out] = _HOLDOUT_POLICY
            # Beside any other baseline, the policy says what it would have shown.
            batch.holdout = held_out if settings.baseline == "even" else None
        events["model"] = personalise(batch, experiment, self._models, requests, keys)
        if not settings.sticky:  # where the evidence counts users, none can be heavy
            events["discount"] = discounts(experiment, keys)

        if settings.slate:
            details["slate"] = draft_slates(experiment, requests, batch, events, self._rng)
            return details
        choices = choose(experiment.rules, experiment.statistics, batch, self._rng)
        events["arm"], events["value"] = choices.arm + 1, choices.propensity
        if choices.affinity is not None:
            events["affinity"] = choices.affinity * (events["model"] > 0)
        if settings.holdout and settings.baseline != "even":
            give_baseline(experiment, requests, batch, details, events, self._rng)
        return details


def note_users(experiment: ServedExperiment, events: Events, keys: Any) -> None:
    """Marks the selections whose users the ledger must know again."""
    settings = experiment.settings
    if flags := STICKY * bool(settings.sticky) | INDEXED * (settings.rewards_by == "user"):
        events["user"] = keys
        events["flags"] |= flags * (keys > 0)


def contexts_of(messages: Sequence[Any]) -> list[bytes | None]:
    return [_encode(context) if context else None for context in map(_context, messages)]


def discounts(experiment: ServedExperiment, keys: Any) -> Any:
    """How much less than others these users weigh in the evidence. Never all of their weight."""
    return (1 - experiment.user_weights.weigh(keys)) * (FULL_WEIGHT - 1)


def _id_keys(requests: Sequence[Request]) -> Any:
    return text_keys(list(map(str, map(_id, requests))))


def _eligibility(
    experiment: ServedExperiment, requests: Sequence[Request], events: Events
) -> tuple[Eligibility, Details]:
    """Also each request's eligible arms, or else its excluded ones, which it notes in `events`."""
    number, unavailable = experiment.roster.numbers.get, experiment.unavailable

    def in_play(names: list[str | int]) -> set[Any]:
        found = set(map(number, names))  # type: ignore[arg-type]
        if None in found:  # perhaps only because they came as integers
            found = set(map(number, map(str, names)))
        return found if found.isdisjoint(unavailable) else found - unavailable

    listed: list[list[int]] = []
    is_only = []
    for arms, excluded in map(_lists, requests):
        ruled_out = in_play(excluded) if excluded else ()
        if arms is None:
            listed.append(list(ruled_out))
        else:
            listed.append(list(in_play(arms).difference(ruled_out) if excluded else in_play(arms)))
        is_only.append(arms is not None)

    offsets, only = np.array([0, *accumulate(map(len, listed))], np.int32), np.array(is_only)
    flat = np.fromiter(chain.from_iterable(listed), np.int32, offsets[-1])
    lengths = offsets[1:] - offsets[:-1]
    events["eligible"] = np.where(only, lengths, experiment.in_play - lengths)
    events["flags"] |= LISTED * (lengths > 0)
    pairs = list(zip(listed, is_only, strict=True))
    return Eligibility(offsets, flat - 1, only), {
        "arms": [arms if lists_arms else None for arms, lists_arms in pairs],
        "exclude": [None if lists_arms else arms or None for arms, lists_arms in pairs],
    }
