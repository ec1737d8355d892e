"""Gives restored sticky users what they had earned, so that it does not count a second time."""

from collections.abc import Collection
from contextlib import suppress

import msgspec
import numpy as np

from upperhand.inputs.checks import DECODING_ERRORS
from upperhand.ledger.counters.facets import MAIN, metric_code
from upperhand.ledger.rules.events import Indices
from upperhand.ledger.session import Session
from upperhand.ledger.users.states import States, kept_for, read_states, state_keys, update_states
from upperhand.messages import Outcome, to_milliseconds
from upperhand.runtime.sequences import distinct
from upperhand.runtime.user_keys import text_keys
from upperhand.streaming.runs import Record

_decode = msgspec.json.Decoder(Outcome).decode
_USERS_AT_ONCE = 2000


class UserEarnings:
    """Gathers them from the outcomes, which may repeat."""

    def __init__(self, session: Session, names: Collection[str]) -> None:
        self._session = session
        self._since = {n: session.clock() - kept_for(session.experiments[n]) for n in names}
        self._earned: dict[tuple[str, str, str, int], dict[tuple[int, str], float]] = {}
        """By experiment, user, arm and facet, and then by each decision's time and id."""

    def add(self, record: Record) -> None:
        with suppress(*DECODING_ERRORS):
            outcome = _decode(record.value or b"")
            name, user, time = outcome.experiment, outcome.user, to_milliseconds(outcome.time)
            if (
                user
                and outcome.policy
                and not outcome.imported
                and time >= self._since.get(name, time + 1)
            ):
                metrics = {metric_code(m): own for m, own in (outcome.metrics or {}).items()}
                for code, amount in ({MAIN: outcome.reward} | metrics).items():
                    if amount:
                        own = self._earned.setdefault((name, user, outcome.arm, code), {})
                        own[time, outcome.id] = amount

    async def restore(self) -> None:
        """For the users whose arms are restored already. It is safe to repeat."""
        earners = list(self._earned)
        for first in range(0, len(earners), _USERS_AT_ONCE):
            await self._restore(earners[first : first + _USERS_AT_ONCE])

    async def _restore(self, earners: list[tuple[str, str, str, int]]) -> None:
        experiments, users, arms, codes = (list(own) for own in zip(*earners, strict=True))
        (names, groups), user_keys = distinct(experiments), text_keys(users)
        keys, places = np.unique(state_keys(names, groups, user_keys), return_inverse=True)
        states = (await read_states(self._session, keys))[places]
        states["earned"] = list(map(self._total, earners))
        is_kept = states["arm"] == text_keys(arms)
        keys, kept = state_keys(names, groups, user_keys, codes)[is_kept], states[is_kept]

        def restore(places: Indices, now: States) -> States:
            restored = np.where(now["since"] > 0, now, kept[places])
            restored["earned"] = np.where(now["earned"], now["earned"], kept["earned"][places])
            return restored

        await update_states(self._session, keys, restore)

    def _total(self, earner: tuple[str, str, str, int]) -> float:
        own, (name, _, _, code) = self._earned[earner], earner
        is_rating = self._session.experiments[name].settings.reward_type == "rating"
        return own[max(own)] if is_rating and code == MAIN else sum(own.values())
