"""The rosters that a chore has yet to look at."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import AsyncIterator

from upperhand.ledger.counters.mirror import Mirror
from upperhand.ledger.counters.roster import Roster

# Of the selector's time, in seconds, in each round of a chore.
_BUDGET = 0.1


class Backlog:
    """Those that have changed, in turn. However many there are, a round takes only a moment."""

    def __init__(self, mirror: Mirror) -> None:
        self.mirror, self._taken = mirror, -1
        self._waiting = OrderedDict[int, None]()

    def add(self, roster: Roster) -> None:
        self._waiting[roster.number] = None

    async def some(self) -> AsyncIterator[Roster]:
        """One that is added meanwhile waits for the next round."""
        mirror, spent = self.mirror, 0.0
        self._waiting.update(dict.fromkeys(mirror.changed_since(self._taken)))
        self._taken = mirror.changes
        for _ in range(len(self._waiting)):
            if spent > _BUDGET:
                return
            number, _ = self._waiting.popitem(last=False)
            if number in mirror.numbered and number not in mirror.archived:
                started = time.thread_time()
                yield mirror.numbered[number]
                spent += time.thread_time() - started
                await asyncio.sleep(0)  # requests go first
