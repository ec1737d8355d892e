"""Sticky arms. Each user's arm is agreed on in Redis before their request is appended.

A user's state is changed only if it is still as it was read, so two selectors that meet a new user
at once agree on the first one's arm. A state whose request is never appended does no harm.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from upperhand.ledger.choosing.baseline import BASELINE_POLICY, may_show
from upperhand.ledger.experiments.served import ServedExperiment
from upperhand.ledger.rules.events import (
    COUNTED,
    HOLDOUT,
    KEPT,
    REQUEST,
    STICKY,
    Indices,
    NewEvents,
    policy_code,
    rows_at,
)
from upperhand.ledger.session import Session
from upperhand.ledger.users.states import (
    HELD_OUT,
    STATE,
    WAS_OBSERVED,
    WAS_PULLED,
    States,
    arms_of,
    first_states,
    kept_for,
    state_keys,
    update_states,
)
from upperhand.messages import Selection, to_milliseconds
from upperhand.runtime.sequences import distinct
from upperhand.runtime.user_keys import text_keys, user_keys


async def keep_arms(session: Session, new: NewEvents) -> None:
    """Gives the drafts their users' arms, and changes none of them until it has them all."""
    if len(rows := (new.events["flags"] & STICKY).nonzero()[0]):
        rows = rows[(new.events["type"][rows] == REQUEST) & (new.events["arm"][rows] > 0)]
    if len(rows):
        visits = _Visits(session, new, rows)
        await update_states(session, visits.keys, visits.assign)
        visits.apply()


async def restore_users(
    selections: Sequence[Selection], session: Session, *, are_counted: bool = False
) -> None:
    """Gives sticky users the arms that they were shown, unless they have newer ones.

    With `are_counted`, the counts by user have these users' pulls already.
    """
    experiments = session.experiments
    own = [s for s in selections if s.user and experiments[s.experiment].settings.sticky]
    keys = user_keys(session.without_erased([s.user for s in own]))
    if not (own := list(compress(own, keys))):
        return
    names, groups = distinct([s.experiment for s in own])
    keys, users = np.unique(state_keys(names, groups, keys[keys > 0]), return_inverse=True)
    shown = np.zeros(len(own), STATE)
    shown["arm"], shown["since"] = (
        text_keys([s.arm for s in own]),
        [to_milliseconds(s.time) for s in own],
    )
    shown["until"] = shown["since"] + np.take(
        [kept_for(experiments[name]) for name in names], groups
    )
    shown["flags"] = [HELD_OUT * s.holdout | (WAS_PULLED | WAS_OBSERVED) * are_counted for s in own]
    order = np.lexsort((shown["since"], users))
    latest = shown[order[np.append(np.diff(users[order]) > 0, True)]]

    def restore(places: Indices, states: States) -> States:
        new = latest[places]
        is_same = (states["arm"] == new["arm"]) & (states["until"] >= new["since"])
        is_older = states["until"] < new["until"]
        states["until"][is_older] = new["until"][is_older]
        return np.where(is_older & ~is_same, new, states)

    await update_states(session, keys, restore)


class _Visits:
    """A batch's requests of sticky users, in order."""

    def __init__(self, session: Session, new: NewEvents, rows: Indices) -> None:
        self._new, self._rows = new, rows
        self._events = events = rows_at(new.events, rows)
        numbers, self._group = np.unique(events["experiment"], return_inverse=True)
        names = [session.mirror.numbered[number].name for number in numbers.tolist()]
        self._experiments = [session.experiments[name] for name in names]
        self.keys, self._user = np.unique(
            state_keys(names, self._group, events["user"]), return_inverse=True
        )
        self._asked = events["time"] - events["lead"]
        self._drafts = first_states(self._experiments, self._group, events)
        self._kept = np.zeros(len(rows), np.int64)
        """The number of the arm that each request keeps, or 0."""
        self._kept_flags = np.zeros(len(rows), np.uint8)

    def assign(self, users: Indices, states: States) -> States:
        """What these users' states become, if they are these now."""
        whole = np.zeros(len(self.keys), STATE)
        whole[users] = states
        left = np.isin(self._user, users).nonzero()[0]
        while len(left):
            user = self._user[left]
            self._kept[left] = self._arms_kept(left, whole[user])
            self._kept_flags[left] = whole["flags"][user]
            # A user's first request that cannot keep the arm starts anew, and the later ones wait.
            first = np.full(len(whole), len(self._user))
            np.minimum.at(first, user[self._kept[left] == 0], left[self._kept[left] == 0])
            keeps, starts = left[left < first[user]], left[left == first[user]]
            np.maximum.at(whole["until"], self._user[keeps], self._drafts["until"][keeps])
            whole[self._user[starts]] = self._drafts[starts]
            left = left[left > first[user]]
        return whole[users]

    def _arms_kept(self, places: Indices, states: States) -> Indices:
        is_live = states["until"] >= self._asked[places]
        kept = np.zeros(len(places), np.int64)
        for group, experiment in enumerate(self._experiments):
            if len(own := (is_live & (self._group[places] == group)).nonzero()[0]):
                kept[own] = self._still_shown(experiment, places[own], states[own])
        return kept

    def _still_shown(
        self, experiment: ServedExperiment, places: Indices, states: States
    ) -> Indices:
        experiment.update()
        arms, drafts = arms_of(states, experiment.roster), self._drafts[places]
        stays = may_show(experiment, arms, self._rows[places], self._new.details)
        if experiment.settings.baseline != "even":
            # A rollout moves users from the baseline to the policy, and a rollback moves them back.
            is_baseline = self._events["policy"][places] == policy_code(BASELINE_POLICY)
            stays = np.where(is_baseline, states["arm"] == drafts["arm"], stays)
            stays &= states["flags"] & HELD_OUT == drafts["flags"]
        return arms * stays

    def apply(self) -> None:
        events, places = self._new.events, self._kept.nonzero()[0]
        rows, is_held_out = self._rows[places], self._kept_flags[places] & HELD_OUT > 0
        events["arm"][rows], events["value"][rows] = self._kept[places], 1
        events["model"][rows] = events["affinity"][rows] = 0
        # Under an even split, a user stays in the group in which their arm was drawn.
        moved = is_held_out != (events["flags"][rows] & HOLDOUT > 0)
        policies = [policy_code(e.settings.policy) for e in self._experiments]
        own = np.where(is_held_out, policy_code("even"), np.take(policies, self._group[places]))
        events["policy"][rows[moved]] = own[moved]
        events["flags"][rows] = events["flags"][rows] & ~HOLDOUT | HOLDOUT * is_held_out | KEPT
        events["flags"][rows] |= COUNTED * (self._kept_flags[places] & WAS_OBSERVED > 0)
