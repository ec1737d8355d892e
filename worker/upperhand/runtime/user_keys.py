"""The 64-bit key by which the log, the models and the holdout know a user."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

NO_USER = 0


def user_keys(users: Sequence[str | None]) -> NDArray[np.uint64]:
    """Stored models hold these keys, so the hash can never change."""
    keys = [xxh3_64_intdigest(user.encode()) if user else NO_USER for user in users]
    return np.array(keys, dtype=np.uint64)
