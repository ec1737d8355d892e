"""Who gets an even split."""

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from upperhand.policies.inputs import Flags
from upperhand.runtime.user_keys import NO_USER


def in_holdout(keys: NDArray[np.uint64], salt: str, share: float) -> Flags:
    """Stable for a user and a salt; a larger share keeps the earlier members.

    A request with no user is never a member. Changing the hash would move users between groups.
    """
    mixed = keys ^ np.uint64(xxh3_64_intdigest(salt.encode()))
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):  # SplitMix64
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(multiplier)
    members: Flags = (mixed >> np.uint64(11) < np.uint64(share * 2**53)) & (keys != NO_USER)
    return members
