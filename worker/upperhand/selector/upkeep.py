"""The selector's slow chores: who else is there, what to forget, and which models serve."""

import asyncio
import logging

import numpy as np

from upperhand.policies import Totals, review
from upperhand.runtime.clock import milliseconds
from upperhand.runtime.errors import BadInput
from upperhand.selector.choosing import Chooser
from upperhand.selector.live import Live, ServedModel
from upperhand.selector.session import Session
from upperhand.store.catalog import set_memories
from upperhand.store.models import Models, Serving
from upperhand.store.presence import announce
from upperhand.store.roster import stored_memory

# Every selector reads each new memory whole, so large experiments are reviewed less often.
_ARMS_A_SECOND = 2000

log = logging.getLogger(__name__)


class Reviewer:
    def __init__(self, chooser: Chooser) -> None:
        self._chooser = chooser
        self._reviewed: dict[str, tuple[int, Totals]] = {}

    async def review(self, session: Session) -> None:
        store = session.mirror.store
        selectors = await store.patiently(lambda: announce(store, session.name), "review")
        self._chooser.crowd = len(selectors)
        await session.freshen("review")
        if selectors[0] != session.name:
            return
        memories = {}
        for live in session.experiments.values():
            if memory := self._next_memory(live):
                memories[live.number] = memory
                await asyncio.sleep(0)  # requests go first
        if memories:
            await store.patiently(lambda: set_memories(store, memories), "review")

    def _next_memory(self, live: Live) -> bytes | None:
        roster, now = live.roster, milliseconds()
        last, totals = self._reviewed.get(live.name, (0, np.empty(0)))
        if now - last < 1000 * len(roster.arms) / _ARMS_A_SECOND or not roster.arms:
            return None
        if live.rules.half_life is None and np.array_equal(totals, roster.totals):
            return None
        self._reviewed[live.name] = now, roster.totals.copy()
        elapsed = (now - roster.reviewed_at) / 1000 if roster.reviewed_at else 0.0
        return stored_memory(review(live.rules, roster.totals, roster.memory, elapsed), now)


class ModelLoader:
    def __init__(self) -> None:
        self.models: dict[str, ServedModel] = {}
        self._loaded: dict[str, Serving] = {}

    async def load(self, session: Session) -> None:
        store = session.mirror.store
        models = Models(store)
        serving = await store.patiently(models.serving, "models")
        for name in self._loaded.keys() - serving.keys():
            del self._loaded[name]
            self.models.pop(name, None)
        for name, wanted in serving.items():
            if name in session.experiments and self._loaded.get(name) != wanted:
                data = await store.patiently(lambda: models.load(wanted.blob), "models")  # noqa: B023
                if data is not None:
                    self._loaded[name] = wanted
                    try:
                        self.models[name] = await asyncio.to_thread(_ready, wanted.version, data)
                    except BadInput as error:
                        log.error("cannot use model %d of %r: %s", wanted.version, name, error)


def _ready(version: int, data: bytes) -> ServedModel:
    """Loaded and used once, so that its first batch pays for no import or compilation."""
    from upperhand.factorization import Model

    model = Model.from_bytes(data)
    model.affinity(model.user_rows(model.user_keys[:1].copy()), np.zeros(1, np.int32))
    return ServedModel(version, model)
