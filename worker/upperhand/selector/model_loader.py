"""Keeps the models that serve in the selector's memory."""

import asyncio
import logging

import numpy as np

from upperhand.ledger.experiments import ServedModel
from upperhand.ledger.session import Session
from upperhand.runtime.errors import BadInput
from upperhand.store.models import Models, Serving

log = logging.getLogger(__name__)


class ModelLoader:
    """Loads a model when Redis names another as the one that serves."""

    def __init__(self) -> None:
        self.models: dict[str, ServedModel] = {}
        self._loaded: dict[str, Serving] = {}

    async def load(self, session: Session) -> None:
        store = session.mirror.store
        models = Models(store)
        serving = await store.patiently(models.serving, "models")
        for name in [n for n in self._loaded if n not in serving or session.is_archived(n)]:
            del self._loaded[name]
            self.models.pop(name, None)
        for name, wanted in serving.items():
            if name in session.running and self._loaded.get(name) != wanted:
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
