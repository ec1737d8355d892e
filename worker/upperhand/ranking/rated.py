"""Which arms each user has rated, so that a recommendation can leave them out."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from upperhand.runtime.user_keys import NO_USER


class Rated(NamedTuple):
    """Each pair of a user and an arm once, in the order of the users' keys."""

    user_keys: NDArray[np.uint64]
    places: NDArray[np.int32]
    """Of the arms, among a ranker's."""

    @classmethod
    def of(
        cls,
        user_keys: NDArray[np.uint64],
        places: NDArray[np.integer],
        rewards: NDArray[np.floating],
        ratings: bool,
    ) -> Self:
        """Any rating counts. A click or an amount of 0 says only that the arm was shown."""
        counts = np.isfinite(rewards) if ratings else rewards > 0
        counts &= (user_keys != NO_USER) & (places >= 0)
        user_keys, places = user_keys[counts], places[counts]
        order = np.lexsort((places, user_keys))
        user_keys, places = user_keys[order], places[order]
        is_first = np.ones(len(order), bool)
        is_first[1:] = (user_keys[1:] != user_keys[:-1]) | (places[1:] != places[:-1])
        return cls(user_keys[is_first], places[is_first].astype(np.int32))

    def by(self, user_key: np.uint64) -> NDArray[np.int32]:
        keys = self.user_keys
        return self.places[keys.searchsorted(user_key) : keys.searchsorted(user_key, "right")]

    def without_users(self, keys: NDArray[np.uint64]) -> Self:
        kept = ~np.isin(self.user_keys, keys)
        return type(self)(self.user_keys[kept], self.places[kept])
