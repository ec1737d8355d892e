"""Drafts an arm for each request. The judge has the last word, since only it knows the repeats."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, chain
from operator import attrgetter
from typing import Any

import numpy as np

from upperhand.ledger.admission import Experiments
from upperhand.ledger.events import (
    FULL_WEIGHT,
    HOLDOUT,
    LISTED,
    PULLED,
    REQUEST,
    Events,
    Lists,
    NewEvents,
    policy_code,
    rows_at,
)
from upperhand.ledger.experiments import ServedExperiment, ServedModel
from upperhand.messages import Request
from upperhand.policies import POLICIES, Batch, Eligibility, choose, in_holdout
from upperhand.runtime.sequences import grouped, picked
from upperhand.runtime.user_keys import known_users, text_keys

_experiment, _id, _user = attrgetter("experiment"), attrgetter("id"), attrgetter("user")
_lists = attrgetter("arms", "exclude")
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
            experiment = experiments[next(iter(groups))]
            new.arms, new.exclude = self._draft(experiment, requests, keys, events, now)
            return new

        order, start = list(chain.from_iterable(groups.values())), 0
        keys = keys[order]
        for name, places in groups.items():
            own = slice(start, start := start + len(places))
            some = picked(requests, places)
            arms, exclude = self._draft(experiments[name], some, keys[own], events[own], now)
            if arms and exclude:
                blank: Lists = [None] * len(requests)
                new.arms, new.exclude = new.arms or blank, new.exclude or blank.copy()
                for place, lists in zip(places, zip(arms, exclude, strict=True), strict=True):
                    new.arms[place], new.exclude[place] = lists
        new.events = rows_at(events, np.argsort(order).astype(np.int64))
        return new

    def _draft(
        self,
        experiment: ServedExperiment,
        requests: Sequence[Request],
        keys: Any,
        events: Events,
        now: int,
    ) -> tuple[Lists | None, Lists | None]:
        """Fills in the events. Returns the eligible and the excluded arms, if any are listed."""
        experiment.update()
        settings, batch = experiment.settings, Batch(len(requests), self.crowd)
        events["experiment"], events["window"] = experiment.number, experiment.record.window_at(now)
        events["policy"], events["eligible"] = policy_code(settings.policy), experiment.in_play
        events["flags"] = PULLED * experiment.rules.pull_at_selection
        arms = exclude = None
        if list(map(_lists, requests)).count((None, None)) < len(requests):
            batch.eligibility, arms, exclude = _eligibility(experiment, requests, events)
        if settings.holdout:
            # A visitor with no name is a user of their own.
            who = keys if keys.all() else np.where(keys, keys, _id_keys(requests))
            batch.holdout = in_holdout(who, experiment.name, settings.holdout)
            events["flags"] |= HOLDOUT * batch.holdout
            events["policy"][batch.holdout] = _HOLDOUT_POLICY
        if (served := self._models.get(experiment.name)) and POLICIES[settings.policy].personal:
            events["model"] = served.version * _personalise(batch, experiment, served, keys)

        choices = choose(experiment.rules, experiment.statistics, batch, self._rng)
        events["arm"], events["value"] = choices.arm + 1, choices.propensity
        if choices.affinity is not None:
            events["affinity"] = choices.affinity * (events["model"] > 0)
        events["discount"] = discounts(experiment, keys)
        return arms, exclude


def discounts(experiment: ServedExperiment, keys: Any) -> Any:
    """How much less than others these users weigh in the evidence. Never all of their weight."""
    return (1 - experiment.user_weights.weigh(keys)) * (FULL_WEIGHT - 1)


def _id_keys(requests: Sequence[Request]) -> Any:
    return text_keys(list(map(str, map(_id, requests))))


def _personalise(batch: Batch, experiment: ServedExperiment, served: ServedModel, keys: Any) -> Any:
    """Gives the batch its affinities. Returns whether the model knows each request's user."""
    model = served.model
    user_rows, arm_rows = model.user_rows(keys), experiment.model_rows(served)
    if batch.holdout is not None:
        user_rows = np.where(batch.holdout, np.int32(-1), user_rows)
    if (is_known := user_rows >= 0).any():
        batch.affinity = lambda rows, arms: model.affinity(user_rows[rows], arm_rows[arms])
    return is_known


def _eligibility(
    experiment: ServedExperiment, requests: Sequence[Request], events: Events
) -> tuple[Eligibility, Lists, Lists]:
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
    return (
        Eligibility(offsets, flat - 1, only),
        [arms if lists_arms else None for arms, lists_arms in pairs],
        [None if lists_arms else arms or None for arms, lists_arms in pairs],
    )
