"""The stored models. Kafka is the truth, and Redis follows it.

Every change is a record on the control topic, followed by `settle`. Anyone may settle at any time,
so a process that dies between the two leaves nothing that the next one does not finish.
"""

import asyncio
import logging
from collections import defaultdict
from dataclasses import dataclass

from msgspec.structs import replace

from upperhand.config import Config
from upperhand.control.topic import read_control, write_control
from upperhand.factorization import Model
from upperhand.log.omissions import Omissions
from upperhand.log.reading import expiry
from upperhand.models import blobs as archive
from upperhand.models.history import Blob, Changes, History, as_value, blobs_of, histories_of
from upperhand.runtime.clock import milliseconds
from upperhand.runtime.health import health
from upperhand.store.connection import Store
from upperhand.store.models import Models, Serving
from upperhand.streaming.reader import Reader
from upperhand.streaming.runs import Partition

# An unclaimed blob that is younger than this may belong to a version that is being published.
_ABANDONED_AFTER = 3600 * 1000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Contents:
    stamp: int
    """They reflect at least this much of the control topic."""
    histories: defaultdict[str, History]
    blobs: dict[str, Blob]
    omissions: Omissions

    def serving(self) -> dict[str, Serving]:
        return {
            name: Serving(history.serving, history.versions[history.serving].blob)
            for name, history in self.histories.items()
            if history.serving
        }

    def claimed(self) -> set[str]:
        return {v.blob for history in self.histories.values() for v in history.versions.values()}

    def only(self, names: set[str]) -> dict[str, Blob]:
        return {name: self.blobs[name] for name in names & self.blobs.keys()}


class Shelf:
    def __init__(self, config: Config, store: Store, reader: Reader) -> None:
        self._config, self._store, self._reader = config, store, reader
        self._models = Models(store)

    async def _stamp(self) -> int:
        control = Partition(self._config.topics.control, 0)
        return (await self._reader.end_offsets([control]))[control]

    async def read(self) -> Contents:
        stamp, control = await self._stamp(), await read_control(self._config)
        return Contents(stamp, histories_of(control), blobs_of(control), Omissions.of(control))

    async def is_settled(self, contents: Contents) -> bool:
        if _discards(contents, set(), expiry(self._config)) or _unclaimed(contents, set()):
            return False  # time alone does this, and moves no stamp
        with self._store.reaching():
            return contents.stamp == await self._models.stamp() == await self._stamp()

    async def next_version(self, experiment: str, history: History) -> int:
        with self._store.reaching():
            return await self._models.next_version(experiment, history.last_version)

    async def change(self, changes: Changes) -> Contents:
        await write_control(self._config, changes)
        return await self.settle()

    async def settle(self) -> Contents:
        """Clears versions of erased users, drops old ones, and makes Redis serve the right ones."""
        once_claimed: set[str] = set()
        lost: set[str] = set()
        with self._store.reaching():
            while True:
                expected, contents = await self._models.stamp(), await self.read()
                once_claimed |= contents.claimed()
                discards = _discards(contents, lost, expiry(self._config))
                if changes := discards or await self._erase(contents, lost):
                    await write_control(self._config, changes)
                elif unclaimed := _unclaimed(contents, once_claimed):
                    await archive.delete(self._config, unclaimed)
                elif await self._serve(contents, expected, lost):
                    return contents

    async def _erase(self, contents: Contents, lost: set[str]) -> Changes:
        erased = contents.omissions.erased
        stale = {
            ("model", name, str(number)): version
            for name, history in contents.histories.items()
            for number, version in history.versions.items()
            if version.erasures < len(erased)
        }
        names, cleared = {version.blob for version in stale.values()}, {}
        async for name, data in archive.download(self._config, contents.only(names)):
            health.beat("timer")  # with many large models, this loop takes minutes
            model = Model.from_bytes(data)
            if (model.user_rows(erased) >= 0).any():
                smaller = await asyncio.to_thread(model.without_users, erased)
                cleared[name] = await archive.upload(self._config, smaller.to_bytes())
            else:
                cleared[name] = name
        lost |= names - cleared.keys()
        return {
            key: as_value(replace(v, blob=cleared[v.blob], erasures=len(erased)))
            for key, v in stale.items()
            if v.blob in cleared
        }

    async def _serve(self, contents: Contents, expected: int | None, lost: set[str]) -> bool:
        if lost & contents.claimed():
            return False
        serving = contents.serving()
        missing = {s.blob for s in serving.values() if not await self._models.has(s.blob)}
        async for name, data in archive.download(self._config, contents.only(missing)):
            await self._models.stage(name, data)
            missing.remove(name)
        lost |= missing
        if not await self._models.switch(serving, contents.stamp, expected):
            return False
        if expected is not None and expected > contents.stamp:
            log.error(
                "%s has lost %d or more records: repeat any erasures and rollbacks",
                self._config.topics.control,
                expected - contents.stamp,
            )
        return True


def _discards(contents: Contents, lost: set[str], since: int) -> Changes:
    changes: Changes = {}
    for name, history in contents.histories.items():
        gone = {number for number, version in history.versions.items() if version.blob in lost}
        for number in gone:
            log.error("Kafka no longer holds version %d of the model of %r", number, name)
        changes |= {("model", name, str(number)): None for number in gone | history.surplus(since)}
    return changes


def _unclaimed(contents: Contents, once_claimed: set[str]) -> dict[str, Blob]:
    limit = milliseconds() - _ABANDONED_AFTER
    abandoned = {name for name, blob in contents.blobs.items() if blob.time < limit}
    return contents.only((abandoned | once_claimed) - contents.claimed())
