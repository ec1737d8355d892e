"""The join in Redis, with one round trip for a whole batch. Faust and Quix Streams share it.

A decision is one string. Its selection's JSON and a letter for each piece of feedback are appended
to it, in any order. Its arm's counts change when it closes.
"""

import time

import job
import msgspec
from redis import Redis

SHOWN, CLICKED = b"s", b"c"

_APPEND = """
local ids, parts, new = cmsgpack.unpack(ARGV[1]), cmsgpack.unpack(ARGV[2]), {}
for i, id in ipairs(ids) do
  if redis.call('APPEND', id, parts[i]) == #parts[i] then new[#new + 1] = id end
end
if #new > 0 then redis.call('ZADD', 'due', ARGV[3], cmsgpack.pack(new)) end
"""


class RedisJoin:
    def __init__(self):
        self._redis = Redis.from_url(job.SETTINGS["redis"]["url"])
        self._append, self._last_event = self._redis.register_script(_APPEND), 0.0

    def add(self, ids, parts):
        self._last_event = time.time()
        texts = list(map(bytes.decode, parts))  # Redis's Lua reads no binary MessagePack.
        packed = map(msgspec.msgpack.encode, (ids, texts))
        self._append(args=[*packed, self._last_event + job.WINDOW])

    def due_outcomes(self):
        """Lists of outcomes. Each is deleted when the caller, having sent it, asks for the next."""
        while job.is_quiet_since(self._last_event) and (
            due := self._redis.zrangebyscore("due", 0, time.time(), 0, 1)
        ):
            ids = msgspec.msgpack.decode(due[0])
            yield list(filter(None, map(_outcome, self._redis.mget(ids))))
            self._redis.pipeline().delete(*ids).zrem("due", *due).execute()


def _outcome(decision):
    start, end = decision.find(b"{"), decision.find(b"}") + 1
    marks = decision[:start] + decision[end:]
    return job.outcome_of(decision[start:end], CLICKED in marks) if end and marks else None
