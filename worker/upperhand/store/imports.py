"""The arms' imported totals, which imports replace one after another with no lock."""

from collections.abc import Mapping, Sequence
from itertools import count

import numpy as np

from upperhand.policies import Counter
from upperhand.store.catalog import register_arms
from upperhand.store.mirror import Mirror
from upperhand.store.records import ARMS

IMPORTED = [Counter.IMPORTED_PULLS, Counter.IMPORTED_REWARD_SUM, Counter.IMPORTED_REWARD_SQUARES]
_TURNS_A_CALL = 500


async def next_turn(mirror: Mirror, experiment: str) -> int:
    """Take it before reading the log. Only one caller can then set the totals with it."""
    number, state = mirror.rosters[experiment].number, mirror.store.key("state")
    for first in count(0, _TURNS_A_CALL):
        fields = [f"added:{_token(number, first + n)}" for n in range(_TURNS_A_CALL)]
        if None in (taken := await mirror.store.redis.hmget(state, fields)):
            break
    return first + int(taken.index(None))


async def set_imported(
    mirror: Mirror, experiment: str, turn: int, totals: Mapping[str, Sequence[float]]
) -> bool:
    """Atomic. False, with no total changed, if another import has used this turn."""
    roster = mirror.rosters[experiment]
    await register_arms(mirror.store, roster.number, list(totals))
    await mirror.refresh()
    wanted = np.array([totals.get(arm, (0, 0, 0)) for arm in roster.arms]).reshape(-1, 3)
    change = wanted - roster.totals[:, IMPORTED]
    additions = [
        (roster.number * ARMS + row + 1, IMPORTED[column], float(change[row, column]))
        for row, column in np.argwhere(change).tolist()
    ]
    return await mirror.add_once(_token(roster.number, turn), additions)


async def leave_mark(mirror: Mirror, mark: str) -> None:
    """A ledger that has gone back to before this call lacks the mark."""
    await mirror.add_once(mark, [])


async def has_mark(mirror: Mirror, mark: str) -> bool:
    return bool(await mirror.store.redis.hexists(mirror.store.key("state"), f"added:{mark}"))


def _token(experiment: int, turn: int) -> str:
    return f"import {experiment} {turn}"
