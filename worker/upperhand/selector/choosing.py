"""Drafts a decision for each request. The ledger has the last word: it knows the repeats."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain, repeat
from operator import attrgetter
from typing import Any

import numpy as np

from upperhand.messages import Request
from upperhand.policies import POLICIES, Batch, Eligibility, choose, in_holdout
from upperhand.selector.admission import Experiments
from upperhand.selector.live import Live, ServedModel
from upperhand.store.ledger import Openings
from upperhand.store.records import PULLED, SELECTED, Decision
from upperhand.users import user_keys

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
        names, ids = list(map(_experiment, requests)), list(map(str, map(_id, requests)))
        if len(set(names)) == 1:
            live = experiments[names[0]]
            return Openings([live.number] * len(ids), ids, self._draft(live, requests, leads, now))

        places: dict[str, list[int]] = {name: [] for name in set(names)}
        for place, name in enumerate(names):
            places[name].append(place)
        decisions: list[Any] = [None] * len(requests)
        for name, own in places.items():
            drafted = self._draft(
                experiments[name], [requests[i] for i in own], [leads[i] for i in own], now
            )
            for place, decision in zip(own, drafted, strict=True):
                decisions[place] = decision
        return Openings([experiments[name].number for name in names], ids, decisions)

    def _draft(
        self, live: Live, requests: Sequence[Request], leads: Sequence[int], now: int
    ) -> list[Decision]:
        live.update()
        settings, batch = live.settings, Batch(len(requests), self.crowd)
        users = ["" if user is None else str(user) for user in map(_user, requests)]
        only: Iterable[Any] = repeat(False)
        exclude, held_out = only, only
        eligible: Iterable[int] = repeat(live.in_play)
        policies: Iterable[str] = repeat(settings.policy)
        versions: Iterable[int] = repeat(0)

        if any(r.arms is not None or r.exclude for r in requests):
            batch.eligibility, only, exclude, eligible = _eligibility(live, requests)
        if settings.holdout:
            # A visitor with no name is a user of their own.
            who = [user or str(request.id) for user, request in zip(users, requests, strict=True)]
            batch.holdout = in_holdout(user_keys(who), live.name, settings.holdout)
            held_out = batch.holdout.tolist()
            policies = [HOLDOUT_POLICY if held else settings.policy for held in held_out]
        if (served := self._models.get(live.name)) and POLICIES[settings.policy].personal:
            versions = _personalise(batch, live, served, users)

        choices = choose(live.rules, live.statistics, batch, self._rng)
        return list(
            map(
                Decision,
                repeat(PULLED if live.rules.pull_at_selection else SELECTED),
                (choices.arm + 1).tolist(),
                repeat(now),
                repeat(live.window),
                leads,
                repeat(1) if choices.affinity is None else choices.affinity.tolist(),
                users,
                choices.propensity.tolist(),
                policies,
                versions,
                held_out,
                eligible,
                only,
                exclude,
            )
        )


def _personalise(batch: Batch, live: Live, served: ServedModel, users: list[str]) -> list[int]:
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
        return found - unavailable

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
