"""Lets work follow what has changed, and not the number of things that could have."""

from collections import deque
from itertools import islice
from typing import Generic, TypeVar

K = TypeVar("K")


class RecentChanges(Generic[K]):
    """The keys of the latest changes. Each reader remembers the `count` that it has reached."""

    def __init__(self, kept: int = 20_000) -> None:
        self.count = 0
        self._keys = deque[K](maxlen=kept)

    def add(self, key: K) -> None:
        self._keys.append(key)
        self.count += 1

    def since(self, count: int) -> list[K] | None:
        """Each key once, oldest first. None if the reader is new (-1) or too far behind."""
        if count < 0 or (missed := self.count - count) > len(self._keys):
            return None
        return list(dict.fromkeys(reversed(list(islice(reversed(self._keys), missed)))))
