"""Keeps the models that serve in the selector's memory."""

import asyncio
import logging
from dataclasses import replace

import numpy as np

from upperhand.control.arm_features import arm_features
from upperhand.control.state import ControlState
from upperhand.ledger.experiments.served import ServedModel
from upperhand.ledger.session import Session
from upperhand.personal.model import PersonalModel
from upperhand.runtime.errors import BadInput
from upperhand.store.models import Models, Serving

log = logging.getLogger(__name__)


class ModelLoader:
    """Loads a model when Redis names another as the one that serves."""

    def __init__(self) -> None:
        self.models: dict[str, ServedModel] = {}
        self._loaded: dict[str, Serving] = {}
        self._edition = -1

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
                        self._tell_features(session.control.state, name)
                    except BadInput as error:
                        log.error("cannot use model %d of %r: %s", wanted.version, name, error)
        if self._edition != (state := session.control.state).edition:
            self._edition = state.edition
            for name in self.models:
                self._tell_features(state, name)

    def _tell_features(self, state: ControlState, name: str) -> None:
        """An arm's features may come or change between two trainings."""
        version, model = self.models[name]
        if model.context and (features := arm_features(state, name)) != model.features:
            self.models[name] = ServedModel(version, replace(model, features=features))


def _ready(version: int, data: bytes) -> ServedModel:
    """Loaded and used once, so that its first batch pays for no import or compilation."""
    model = PersonalModel.from_bytes(data)
    keys = model.factorization.user_keys[:1] if model.factorization else np.zeros(1, np.uint64)
    reading, arms = model.read(keys.copy()), model.arm_rows([""])
    reading.affinity(np.arange(len(keys), dtype=np.int32), arms)
    return ServedModel(version, model)
