"""What Redis holds of each user of a sticky experiment: their arm, and what they have earned."""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from upperhand.ledger.counters.roster import Roster
from upperhand.ledger.experiments.served import ServedExperiment
from upperhand.ledger.rules.events import HOLDOUT, Events, Indices
from upperhand.ledger.session import Session
from upperhand.runtime.sequences import picked
from upperhand.runtime.user_keys import text_keys

States = NDArray[Any]

STATE = np.dtype(
    [
        ("arm", "<u8"),  # a hash of its name, since a rebuild may number the arms anew
        ("since", "<i8"),
        ("until", "<i8"),
        ("earned", "<f4"),
        ("flags", "u1"),
    ]
)
HELD_OUT, WAS_PULLED, WAS_OBSERVED = 1, 2, 4

# With 14 bytes, Redis fits a key in 16.
KEY = np.dtype([("user", "<u8"), ("experiment", "<u4"), ("salt", "<u2")])
_BYTES = np.dtype(f"S{KEY.itemsize}")
_SCANNED_AT_ONCE = 2000
_arm_keys: WeakKeyDictionary[Roster, Any] = WeakKeyDictionary()


def state_keys(names: Sequence[str], groups: Indices, users: Any, metrics: Any = 0) -> Any:
    """The key of each user in the experiment `names[group]`. A metric has states of its own."""
    keys, hashes = np.empty(len(users), KEY), text_keys(names)[groups]
    keys["user"], keys["experiment"] = users, hashes & 0xFFFFFFFF
    keys["salt"] = (hashes >> 32 ^ np.asarray(metrics, np.uint64)) & 0xFFFF
    return keys.view(_BYTES)


def kept_for(experiment: ServedExperiment) -> int:
    return round(1000 * (experiment.settings.sticky or 0))


def first_states(
    experiments: Sequence[ServedExperiment], groups: Indices, events: Events
) -> States:
    """The state that each selection would start. Its experiment is `experiments[group]`."""
    states = np.zeros(len(events), STATE)
    states["since"] = events["time"]
    states["until"] = events["time"] + np.take(list(map(kept_for, experiments)), groups)
    states["flags"] = HELD_OUT * (events["flags"] & HOLDOUT > 0)
    for group, experiment in enumerate(experiments):
        arms = events["arm"][groups == group].tolist()
        states["arm"][groups == group] = text_keys(picked(experiment.roster.names, arms))
    return states


def arms_of(states: States, roster: Roster) -> Indices:
    """The arms' numbers, or 0 for one that the roster does not have."""
    edition, keys, numbers = _arm_keys.get(roster, (-1, None, None))
    if edition != roster.edition:
        numbers = (keys := text_keys(roster.names)).argsort()
        edition, keys, numbers = _arm_keys[roster] = roster.edition, keys[numbers], numbers
    places = keys.searchsorted(states["arm"]) % len(keys)
    arms: Indices = numbers[places] * (keys[places] == states["arm"])
    return arms


async def update_states(
    session: Session,
    keys: Any,
    change: Callable[[Indices, States], States],
    expected: States | None = None,
) -> tuple[States, States]:
    """Replaces each state by `change(places, states)`, which is asked again where it guessed wrong.

    The keys must be distinct. Returns the states as they were, and as they are now.
    """
    before = np.zeros(len(keys), STATE) if expected is None else expected.copy()
    after, left, mirror = before.copy(), np.arange(len(keys)), session.mirror
    while len(left):
        after[left] = change(left, before[left])
        call = keys[left].tobytes(), before[left].tobytes(), after[left].tobytes()
        places, found = await mirror.store.patiently(
            lambda: mirror.ledger.exchange_users(*call, (KEY.itemsize, STATE.itemsize)),  # noqa: B023
            seen_by="users",
        )
        left = left[places]
        before[left] = np.frombuffer(found, STATE)
    return before, after


async def read_states(session: Session, keys: Any) -> States:
    """The keys must be distinct."""
    return (await update_states(session, keys, lambda _, same: same))[0]


class Sweeper:
    """Frees the states that have expired, and those of erased users and of archived experiments."""

    def __init__(self) -> None:
        self._cursor = 0

    async def sweep(self, session: Session) -> None:
        """Looks at the next few thousand."""
        mirror = session.mirror
        self._cursor, found = await mirror.store.patiently(
            lambda: mirror.ledger.scan_users(self._cursor, _SCANNED_AT_ONCE), seen_by="users"
        )
        if not found:
            return
        await mirror.freshen("users")
        keys, states = (
            np.frombuffer(b"".join(found), KEY),
            np.frombuffer(b"".join(found.values()), STATE),
        )
        # Input that is still unread may be from before a state expired.
        expired_before = min(session.clock(), mirror.closed_before)
        is_unwanted = np.isin(keys["user"], session.control.state.erased)
        if not (is_known := _are_of(keys, list(mirror.rosters))).all():
            await mirror.store.patiently(mirror.refresh, seen_by="users")
            is_known = _are_of(keys, list(mirror.rosters))
        is_unwanted |= ~is_known
        until = await _needed_until(keys, states, session)
        gone = (is_unwanted | (until < expired_before)).nonzero()[0]

        def free(places: Indices, now: States) -> States:
            now[is_unwanted[gone[places]] | (now["until"] == states["until"][gone[places]])] = 0
            return now

        await update_states(session, keys[gone].view(_BYTES), free, states[gone])


async def _needed_until(keys: Any, states: States, session: Session) -> Indices:
    """A state is needed while a decision may earn for it, and a metric's while its user's is."""
    sticky = [e for e in session.experiments.values() if e.settings.sticky]
    names, until = [experiment.name for experiment in sticky], states["until"].copy()
    group_of = {key: group for group, key in enumerate((text_keys(names) & 0xFFFFFFFF).tolist())}
    groups = np.array([group_of.get(key, -1) for key in keys["experiment"].tolist()], np.int64)
    now = session.clock()
    if len(own := ((groups >= 0) & (until < now)).nonzero()[0]):
        main = state_keys(names, groups[own], keys["user"][own])
        of_metric = main != keys[own].view(_BYTES)
        main, places = np.unique(main[of_metric], return_inverse=True)
        until[own[of_metric]] = (await read_states(session, main))["until"][places]
    for group in set(groups.tolist()) - {-1}:
        experiment, own = sticky[group], (groups == group).nonzero()[0]
        overhang = experiment.longest_window_since(now) - kept_for(experiment)
        # A freed arm has lost its counts, so its users must count again if it comes back.
        is_freed = arms_of(states[own], experiment.roster) == 0
        until[own] += np.where(is_freed, overhang, max(overhang, 0))
    return until


def _are_of(keys: Any, names: Sequence[str]) -> NDArray[np.bool_]:
    return np.isin(keys["experiment"], text_keys(names) & 0xFFFFFFFF)
