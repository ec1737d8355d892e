"""The stored models. Kafka is the truth, and Redis follows it.

Every change is a record on the control topic, followed by `reconcile`. Anyone may reconcile at any
time, so a process that dies between the two leaves nothing that the next one does not finish.
"""

import asyncio
import logging
from collections.abc import Set

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from upperhand.control.follower import ControlFollower
from upperhand.control.records import ModelBlob, ModelVersion
from upperhand.control.writer import write_control
from upperhand.log.reading import expiry
from upperhand.models import blobs
from upperhand.personal.model import PersonalModel
from upperhand.runtime.clock import Clock
from upperhand.runtime.health import health
from upperhand.store.connection import Store
from upperhand.store.models import Models, Serving
from upperhand.streaming.clients import KafkaClients

KEPT_VERSIONS = 5
# A younger blob that no version uses may belong to a version that is being published.
_ABANDONED_AFTER = 3600 * 1000

log = logging.getLogger(__name__)


class ModelRegistry:
    """Stores models' bytes, and makes Kafka and Redis agree with the control topic's records.

    Its methods raise `Unreachable` when a server does not answer, and are safe to repeat.
    """

    def __init__(
        self, clients: KafkaClients, follower: ControlFollower, store: Store, clock: Clock
    ) -> None:
        self._clients, self._follower, self._state = clients, follower, follower.state
        self._store, self._models, self._clock = store, Models(store), clock

    async def upload(self, data: bytes) -> tuple[str, int]:
        """Stores a new model without the erased users. Returns its blob, and their number."""
        await self._follower.catch_up()
        erased = self._state.erased
        data = await asyncio.to_thread(_without_users, data, erased)
        return await blobs.upload(self._clients, data, self._clock()), len(erased)

    async def next_version(self, experiment: str) -> int:
        with self._store.reaching():
            last = self._state.history(experiment).last_version
            return await self._models.next_version(experiment, last)

    async def is_reconciled(self) -> bool:
        """As far as the follower has read."""
        # Time alone makes versions expire and blobs abandoned, with no new record.
        if self._surplus_versions() or self._unused_blobs(set()):
            return False
        with self._store.reaching():
            return await self._models.stamp() == self._state.offset

    async def reconcile(self) -> dict[str, Serving]:
        """Drops old versions, clears the rest of erased users, and returns what now serves."""
        once_used: set[str] = set()
        with self._store.reaching():
            while True:
                stamp = await self._models.stamp()
                await self._follower.catch_up()
                once_used |= {version.blob for version in self._versions()}
                erased = self._state.erased
                if surplus := self._surplus_versions():
                    await write_control(self._clients, delete=surplus)
                elif stale := [v for v in self._versions() if v.erasures < len(erased)]:
                    await self._erase(stale, erased)
                elif unused := self._unused_blobs(once_used):
                    await blobs.delete(self._clients, unused)
                elif (serving := await self._serve(stamp)) is not None:
                    return serving

    def _versions(self) -> list[ModelVersion]:
        return self._state.all_of(ModelVersion)

    def _blobs(self, names: Set[str]) -> list[ModelBlob]:
        return [blob for name, blob in self._state.blobs.items() if name in names]

    def _surplus_versions(self) -> list[ModelVersion]:
        """Users' factors must not outlive their rows, so even a version that serves can expire."""
        since, surplus = expiry(self._clients.config, self._clock), []
        for history in self._state.histories.values():
            older = set(sorted(history.versions)[:-KEPT_VERSIONS]) - {history.serving}
            surplus += [v for v in history.versions.values() if v.number in older or v.time < since]
        return surplus

    def _unused_blobs(self, once_used: set[str]) -> list[ModelBlob]:
        limit = self._clock() - _ABANDONED_AFTER
        old = {name for name, blob in self._state.blobs.items() if blob.time < limit}
        return self._blobs((old | once_used) - {version.blob for version in self._versions()})

    async def _erase(self, stale: list[ModelVersion], erased: NDArray[np.uint64]) -> None:
        names, cleared = {version.blob for version in stale}, {}
        async for name, data in blobs.download(self._clients, self._blobs(names)):
            health.beat("timer")  # with many large models, this loop takes minutes
            smaller = await asyncio.to_thread(_without_users, data, erased)
            is_same = smaller is data
            cleared[name] = (
                name if is_same else await blobs.upload(self._clients, smaller, self._clock())
            )
        kept = [version for version in stale if version.blob in cleared]
        await write_control(
            self._clients, *(replace(v, blob=cleared[v.blob], erasures=len(erased)) for v in kept)
        )
        await self._drop_lost(names - cleared.keys())

    async def _drop_lost(self, names: Set[str]) -> None:
        await self._follower.catch_up()  # another process may have replaced these blobs meanwhile
        lost = [version for version in self._versions() if version.blob in names]
        for version in lost:
            log.error(
                "Kafka no longer holds version %d of the model of %r",
                *(version.number, version.experiment),
            )
        await write_control(self._clients, delete=lost)

    async def _serve(self, stamp: int | None) -> dict[str, Serving] | None:
        """None if something changed meanwhile. `stamp` was read from Redis before catching up."""
        offset = self._state.offset
        serving = {
            name: Serving(history.serving, history.versions[history.serving].blob)
            for name, history in self._state.histories.items()
            if history.serving
        }
        missing = {s.blob for s in serving.values() if not await self._models.has(s.blob)}
        async for name, data in blobs.download(self._clients, self._blobs(missing)):
            await self._models.stage(name, data)
            missing.remove(name)
        if missing:
            await self._drop_lost(missing)
        if missing or not await self._models.switch(serving, offset, stamp):
            return None
        if stamp is not None and stamp > offset:
            log.error(
                "%s has lost records: unless a running process wrote them back, repeat any "
                "erasures and rollbacks",
                self._clients.config.topics.control,
            )
        return serving


def _without_users(data: bytes, erased: NDArray[np.uint64]) -> bytes:
    """Returns `data` itself if the model has none of these users."""
    if not len(erased):
        return data
    model = PersonalModel.from_bytes(data)
    return data if (smaller := model.without_users(erased)) is model else smaller.to_bytes()
