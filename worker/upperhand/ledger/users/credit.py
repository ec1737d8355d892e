"""Counts a sticky experiment by user, so that an arm gains nothing from having had them longer.

A user is one pull, in the period in which they got their arm, and earns what all their decisions
do, held to the reward's range. Only the evidence goes by these counts. They follow the settling in
a step of their own, so a crash may leave one batch out of them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from upperhand.ledger.counters.facets import BY_USER, MAIN
from upperhand.ledger.counters.journal import Changes
from upperhand.ledger.experiments.served import ServedExperiment
from upperhand.ledger.rules.credit import credit
from upperhand.ledger.rules.events import COUNTED, KEPT, STICKY, Events, Indices, rows_at
from upperhand.ledger.rules.verdicts import DECISION, METRIC, NEVER, Verdicts
from upperhand.ledger.session import Session
from upperhand.ledger.users.states import (
    WAS_OBSERVED,
    WAS_PULLED,
    States,
    arms_of,
    first_states,
    read_states,
    state_keys,
    update_states,
)


async def credit_users(
    session: Session,
    experiments: Sequence[ServedExperiment],
    events: Events,
    verdicts: tuple[Verdicts, Verdicts],
    metrics: Indices,
) -> None:
    """`verdicts` are a batch's, without and with its events. The experiments are sticky."""
    direct, of_users = zip(*(_split(own, events, experiments) for own in verdicts), strict=True)
    before, after = list(direct[:1]), list(direct[1:])
    changed = _changed(*of_users)
    for is_metric in False, True:
        if len(own := changed[(changed["metric"] > 0) == is_metric]):
            was, now = await _Earners(session, experiments, own, events).update(is_metric)
            before.append(was)
            after.append(now)
    changes = credit(np.concatenate(before), np.concatenate(after), metrics=metrics)
    changes.tallies, facets = None, changes.facets
    changes.facets = {}
    by_user = {BY_USER + code: own for code, own in {MAIN: changes, **facets}.items() if own.totals}
    for own in by_user.values():
        own.closed = own.totals
    if by_user:
        mirror, entry = session.mirror, Changes(facets=by_user).encode()
        await mirror.store.patiently(lambda: mirror.ledger.add(entry), seen_by="users")


def _split(
    verdicts: Verdicts, events: Events, experiments: Sequence[ServedExperiment]
) -> tuple[Verdicts, Verdicts]:
    """Those that count as they are, since they have no user, and those that a user earned."""
    is_counted = (verdicts["type"] == DECISION) | (verdicts["type"] == METRIC)
    # What opened before `sticky` was turned on is no pull here, so its rewards must not count.
    since = np.full(max(e.number for e in experiments) + 2, NEVER)
    since[[e.number for e in experiments]] = [e.record.sticky_since for e in experiments]
    is_counted &= verdicts["opened"] >= since.take(verdicts["experiment"], mode="clip")
    verdicts = rows_at(verdicts, is_counted)
    flags = events["flags"][verdicts["selection"]] * (verdicts["selection"] >= 0)
    has_user = flags & STICKY > 0
    is_earned = (verdicts["pulled"] > 0) & (flags & COUNTED == 0) | (verdicts["reward"] != 0)
    # A user is selected for once, with their first decision.
    is_direct = ~has_user | ((flags & KEPT == 0) & (verdicts["type"] == DECISION))
    direct = rows_at(verdicts, is_direct)
    direct["pulled"][has_user[is_direct]] = 0
    return direct, rows_at(verdicts, has_user & is_earned)


def _changed(before: Verdicts, after: Verdicts) -> Verdicts:
    """Both together, with the rewards of the first negated and their pulls taken away."""
    before["reward"], before["pulled"], before["observed"] = -before["reward"], 0, 0
    return np.concatenate([rows_at(before, before["reward"] != 0), after])


class _Earners:
    """The users whom some verdicts bear on, each once for the reward or for each metric."""

    def __init__(
        self,
        session: Session,
        experiments: Sequence[ServedExperiment],
        verdicts: Verdicts,
        events: Events,
    ) -> None:
        self._session, self._experiments, self._verdicts = session, experiments, verdicts
        self._events = events
        numbers = np.array([experiment.number for experiment in experiments])
        order = numbers.argsort()
        self._group = order[numbers[order].searchsorted(verdicts["experiment"])]
        names, users = [e.name for e in experiments], events["user"][verdicts["selection"]]
        self._main_keys = state_keys(names, self._group, users)
        keys = state_keys(names, self._group, users, verdicts["metric"])
        # The last of a user's verdicts has the latest time of a reward, so it stands for them all.
        self._keys, lasts, self._earner = np.unique(keys[::-1], True, True)
        self._lasts, self._earner = len(keys) - 1 - lasts, self._earner[::-1]
        self._is_rating = np.array([e.settings.reward_type == "rating" for e in experiments])

    async def update(self, is_metric: bool) -> tuple[Verdicts, Verdicts]:
        """Adds to their states. Returns a verdict for each, as it was and as it is."""
        assigned = None
        if is_metric:
            keys, places = np.unique(self._main_keys[self._lasts], return_inverse=True)
            assigned = (await read_states(self._session, keys))[places]

        def add(earners: Indices, states: States) -> States:
            if assigned is not None:
                fresh = assigned[earners]
                fresh["earned"] = np.where(fresh["since"] == states["since"], states["earned"], 0)
                states = fresh
            return self._with_earnings(earners, states, is_metric)

        before, after = await update_states(
            self._session, self._keys, add, None if is_metric else self._as_first_given()
        )
        before["earned"][before["since"] != after["since"]] = 0
        return self._as_verdicts(before, after), self._as_verdicts(after, after)

    def _as_first_given(self) -> States:
        """A guess at the states, which is right for a user who has not come back."""
        verdicts, groups = rows_at(self._verdicts, self._lasts), self._group[self._lasts]
        return first_states(self._experiments, groups, rows_at(self._events, verdicts["selection"]))

    def _arms(self, groups: Indices, states: States) -> Indices:
        arms = np.zeros(len(states), np.int64)
        for group, experiment in enumerate(self._experiments):
            arms[groups == group] = arms_of(states[groups == group], experiment.roster)
        return arms

    def _with_earnings(self, earners: Indices, states: States, is_metric: bool) -> States:
        verdicts, groups = self._verdicts, self._group[self._lasts[earners]]
        arms = np.zeros(len(self._keys), np.int64)
        arms[earners] = self._arms(groups, states)
        # A decision on another arm is from before the user's arm changed, or was chosen elsewhere.
        counts = verdicts["arm"] == arms[self._earner]

        def total(column: Any) -> Any:
            return np.bincount(self._earner, column * counts, len(self._keys))[earners]

        states["earned"] += total(verdicts["reward"])
        if not is_metric:
            is_rated = self._is_rating[groups] & (total(verdicts["observed"]) > 0)
            states["earned"][is_rated] = verdicts["reward"][self._lasts[earners][is_rated]]
            for flag, column in (WAS_PULLED, "pulled"), (WAS_OBSERVED, "observed"):
                states["flags"][total(verdicts[column]) > 0] |= flag
        return states

    def _as_verdicts(self, states: States, assigned: States) -> Verdicts:
        verdicts, groups = rows_at(self._verdicts, self._lasts), self._group[self._lasts]
        verdicts["arm"] = verdicts["selected"] = self._arms(groups, assigned)
        verdicts["opened"], verdicts["exposure"] = assigned["since"], 1
        verdicts["pulled"] = states["flags"] & WAS_PULLED > 0
        verdicts["observed"] = states["flags"] & WAS_OBSERVED > 0
        verdicts["reward"] = states["earned"]
        for group, experiment in enumerate(self._experiments):
            roster = experiment.roster
            for code, rules in {MAIN: roster.rules, **roster.metric_rules}.items():
                own = (groups == group) & (verdicts["metric"] == code) & (verdicts["reward"] != 0)
                verdicts["reward"][own] = verdicts["reward"][own].clip(rules.low, rules.high)
        return rows_at(verdicts, verdicts["arm"] > 0)
