"""The serving models in Redis: a copy, for selectors, of what the control topic says."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

from upperhand.store.connection import Store

CHUNK_BYTES = 256 * 1024
_STAGED_SECONDS = 3600

# KEYS: the serving hash, the stamp, each serving experiment's blob, and then the blobs to delete.
# ARGV: the stamp expected, the new stamp, and then each experiment with its "version:blob".
_SWITCH = """#!lua
local last_kept = 1 + #ARGV / 2
if (redis.call('GET', KEYS[2]) or '') ~= ARGV[1] then return 0 end
for i = 3, last_kept do if redis.call('HEXISTS', KEYS[i], 'chunks') == 0 then return 0 end end
redis.call('DEL', KEYS[1])
for i = 3, last_kept do
  redis.call('HSET', KEYS[1], ARGV[2 * i - 3], ARGV[2 * i - 2])
  redis.call('PERSIST', KEYS[i])
end
for i = last_kept + 1, #KEYS do redis.call('UNLINK', KEYS[i]) end
redis.call('SET', KEYS[2], ARGV[2])
return 1
"""
# KEYS: the blob. ARGV: a chunk's number, its bytes, the number of chunks, seconds to live.
# A switch may delete the blob between two chunks. What is left must then expire, and never serve.
_STAGE = """#!lua
local new = redis.call('EXISTS', KEYS[1]) == 0
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
if new then redis.call('EXPIRE', KEYS[1], ARGV[4]) end
if redis.call('HLEN', KEYS[1]) == tonumber(ARGV[3]) then
  redis.call('HSET', KEYS[1], 'chunks', ARGV[3])
end
"""
_NEXT_VERSION = """#!lua
local last = math.max(tonumber(redis.call('HGET', KEYS[1], ARGV[1]) or 0), tonumber(ARGV[2]))
redis.call('HSET', KEYS[1], ARGV[1], last + 1)
return last + 1
"""


class Serving(NamedTuple):
    """The model that serves an experiment."""

    version: int
    blob: str
    """Names the bytes, which change under one version when a user is erased."""


class Models:
    """Reads and replaces the serving models. Its methods raise the Redis client's errors."""

    def __init__(self, store: Store) -> None:
        self._store, self._redis = store, store.redis
        self._serving, self._stamp = store.key("models:serving"), store.key("models:stamp")
        self._blobs = store.key("models:blob:")

    async def serving(self) -> dict[str, Serving]:
        """For each experiment that has a model."""
        found = {}
        for experiment, value in (await self._redis.hgetall(self._serving)).items():
            version, _, blob = value.decode().partition(":")
            found[experiment.decode()] = Serving(int(version), blob)
        return found

    async def load(self, blob: str) -> bytes | None:
        """None if the model was replaced meanwhile. One chunk a call, so that Redis stays free."""
        count = await self._redis.hget(self._blobs + blob, "chunks")
        chunks = []
        for number in range(int(count or 0)):
            chunks.append(await self._redis.hget(self._blobs + blob, number))
            await asyncio.sleep(0.001)  # leaves a selector most of its core
        # A large join releases the GIL.
        return await asyncio.to_thread(b"".join, chunks) if chunks and all(chunks) else None

    async def has(self, blob: str) -> bool:
        return bool(await self._redis.hexists(self._blobs + blob, "chunks"))

    async def stage(self, blob: str, data: bytes) -> None:
        """The bytes expire unless a switch takes them up."""
        key, starts = self._blobs + blob, range(0, len(data), CHUNK_BYTES)
        for number, start in enumerate(starts):
            chunk = data[start : start + CHUNK_BYTES]
            await self._store.script(_STAGE)([key], [number, chunk, len(starts), _STAGED_SECONDS])

    async def stamp(self) -> int | None:
        """How much of the control topic the serving models reflect."""
        stamp = await self._redis.get(self._stamp)
        return None if stamp is None else int(stamp)

    async def switch(
        self, serving: Mapping[str, Serving], stamp: int, expected: int | None
    ) -> bool:
        """Replaces all at once. False if another switch came first, or a blob is missing."""
        pairs = [part for name, s in serving.items() for part in (name, f"{s.version}:{s.blob}")]
        kept = [model.blob for model in serving.values()]
        # If another switch changes what serves after this look, it also changes the stamp.
        replaced = {model.blob for model in (await self.serving()).values()}.difference(kept)
        keys = [self._serving, self._stamp, *(self._blobs + blob for blob in [*kept, *replaced])]
        arguments = ["" if expected is None else expected, stamp, *pairs]
        return bool(await self._store.script(_SWITCH)(keys, arguments))

    async def next_version(self, experiment: str, after: int) -> int:
        """A number that nobody else gets. `after` is Kafka's last, in case Redis has lost count."""
        key = self._store.key("models:last-version")
        return int(await self._store.script(_NEXT_VERSION)([key], [experiment, after]))
