"""Drafts a decision for each request. The ledger has the last word: it knows the repeats."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain, repeat
from operator import attrgetter
from types import NoneType
from typing import Any

import numpy as np

from upperhand.messages import Request
from upperhand.policies import POLICIES, Batch, Eligibility, choose, in_holdout
from upperhand.runtime.sequences import distinct, picked
from upperhand.runtime.user_keys import user_keys
from upperhand.selector.admission import Experiments
from upperhand.selector.live import Live, ServedModel
from upperhand.store.batch import Openings
from upperhand.store.records import PULLED, SELECTED, Decision

_experiment, _id, _user = attrgetter("experiment"), attrgetter("id"), attrgetter("user")
_lists = attrgetter("arms", "exclude")
HOLDOUT_POLICY = "even"


class Chooser:
    def __init__(self, models: Mapping[str, ServedModel]) -> None:
        self.crowd = 1
        self._models = models
        self._rng = np.random.default_rng()

    def draft(
        self, experiments: Experiments, requests: Sequence[Request], leads: Sequence[int], now: int
    ) -> Openings:
        """`leads` is how long each request has waited. The order of the requests is kept."""
        names, users = list(map(_experiment, requests)), _names(list(map(_user, requests)))
        openings = Openings(list(map(str, map(_id, requests))), users, [0] * len(requests))
        if len(set(names)) == 1:
            live = experiments[names[0]]
            openings.decisions, openings.kinds = self._draft(live, requests, users, leads, now)
            openings.experiments = [live.number] * len(openings.decisions)
            return openings

        places: dict[str, list[int]] = {name: [] for name in set(names)}
        for place, name in enumerate(names):
            places[name].append(place)
        for name, own in places.items():
            live, first = experiments[name], len(openings.decisions)
            decisions, kinds = self._draft(
                live, picked(requests, own), picked(users, own), picked(leads, own), now
            )
            openings.decisions += decisions
            openings.experiments += [live.number] * len(decisions)
            for place, kind in zip(own, kinds, strict=True):
                openings.kinds[place] = first + kind
        return openings

    def _draft(
        self,
        live: Live,
        requests: Sequence[Request],
        users: list[str | None],
        leads: Sequence[int],
        now: int,
    ) -> tuple[list[Decision], list[int]]:
        """The distinct decisions, and which of them each request has."""
        live.update()
        settings, batch = live.settings, Batch(len(requests), self.crowd)
        only: Iterable[Any] = repeat(False)
        exclude, held_out = only, only
        eligible: Iterable[int] = repeat(live.in_play)
        versions: Iterable[int] = repeat(0)

        if list(map(_lists, requests)).count((None, None)) < len(requests):
            batch.eligibility, only, exclude, eligible = _eligibility(live, requests)
        if settings.holdout:
            # A visitor with no name is a user of their own.
            who = [user or str(request.id) for user, request in zip(users, requests, strict=True)]
            batch.holdout = in_holdout(user_keys(who), live.name, settings.holdout)
            held_out = batch.holdout.tolist()
        if (served := self._models.get(live.name)) and POLICIES[settings.policy].personal:
            versions = _personalise(batch, live, served, users)

        choices = choose(live.rules, live.statistics, batch, self._rng)
        varying: Any = [
            (choices.arm + 1).tolist(),
            leads,
            map(bool, users),
            choices.propensity.tolist(),
            held_out,
        ]
        if batch.eligibility is None and batch.affinity is None:
            rows, kinds = distinct(zip(*varying, strict=False))
            varying = zip(*rows, strict=True)
        else:  # hardly any two are alike
            kinds = list(range(len(requests)))
        arms, leads, has_user, propensities, held_out = varying
        policy = (settings.policy, HOLDOUT_POLICY).__getitem__
        decisions = map(
            Decision,
            repeat(PULLED if live.rules.pull_at_selection else SELECTED),
            arms,
            repeat(now),
            repeat(live.window),
            leads,
            repeat(1) if choices.affinity is None else choices.affinity.tolist(),
            has_user,
            propensities,
            map(policy, held_out),
            versions,
            held_out,
            eligible,
            only,
            exclude,
        )
        return list(decisions), kinds


def _names(users: list[Any]) -> list[str | None]:
    if set(map(type, users)) <= {str, NoneType} and "" not in users:
        return users
    return [None if user is None else str(user) or None for user in users]


def _personalise(
    batch: Batch, live: Live, served: ServedModel, users: list[str | None]
) -> list[int]:
    """Gives the batch its affinities. Returns the version for each request that the model knows."""
    model = served.model
    user_rows, arm_rows = model.user_rows(user_keys(users)), live.model_rows(served)
    if batch.holdout is not None:
        user_rows = np.where(batch.holdout, np.int32(-1), user_rows)
    if (personal := user_rows >= 0).any():
        batch.affinity = lambda rows, arms: model.affinity(user_rows[rows], arm_rows[arms])
    versions: list[int] = (personal * served.version).tolist()
    return versions


def _eligibility(
    live: Live, requests: Sequence[Request]
) -> tuple[Eligibility, list[Any], list[Any], list[int]]:
    """Also each request's eligible arms or else its excluded ones, and the number eligible."""
    number, unavailable = live.roster.numbers.get, live.unavailable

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

    offsets = np.array([0, *accumulate(map(len, listed))], np.int32)
    flat = np.fromiter(chain.from_iterable(listed), np.int32, offsets[-1])
    pairs = list(zip(listed, is_only, strict=True))
    return (
        Eligibility(offsets, flat - 1, np.array(is_only)),
        [arms if only else False for arms, only in pairs],
        [False if only or not arms else arms for arms, only in pairs],
        [len(arms) if only else live.in_play - len(arms) for arms, only in pairs],
    )
