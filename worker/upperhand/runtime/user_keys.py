"""Which names mean a user, and the 64-bit key by which the log and the models know each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

NO_USER = 0
# Programs print these when they have no user. As one user, such traffic would swamp the others.
NO_USER_NAMES = frozenset(
    {"", "undefined", "null", "None", "NaN", "00000000-0000-0000-0000-000000000000"}
)

_TO_NONE: dict[Any, Any] = dict.fromkeys(NO_USER_NAMES)


def known_users(users: Sequence[str | int | None]) -> list[str | None]:
    """Each user as a string, or None where the message names nobody."""
    if int in set(map(type, users)):
        users = [str(user) if type(user) is int else user for user in users]
    return list(map(_TO_NONE.get, users, users))


def user_keys(users: Sequence[str | None]) -> NDArray[np.uint64]:
    """The `text_keys` of the users, and `NO_USER` where there is none."""
    return text_keys(list(map(_TO_NONE.get, users, users)))


def text_keys(texts: Sequence[str | None]) -> NDArray[np.uint64]:
    """A hash of each text, or 0 for none. Logs and models hold these, so it can never change."""
    present = list(filter(None, texts))
    hashes = np.fromiter(map(xxh3_64_intdigest, map(str.encode, present)), np.uint64, len(present))
    if len(present) == len(texts):
        return hashes
    keys = np.zeros(len(texts), np.uint64)
    keys[np.fromiter(map(bool, texts), np.bool_, len(texts))] = hashes
    return keys


def position_term(positions: NDArray[np.integer]) -> NDArray[np.uint64]:
    """What an outcome's position adds to its identity. 0 stands for none, and adds nothing."""
    return positions.astype(np.uint64) * np.uint64(0xD6E8FEB86659FD93)
