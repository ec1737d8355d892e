"""What the trainer's tests share."""

import asyncio
import inspect
import json
import time

import msgspec
import numpy as np

from tests.support.service import Service
from upperhand.log.segments import POSITION_KEY, position_of, segment_of
from upperhand.messages import Outcome, to_time
from upperhand.store.connection import Store
from upperhand.store.models import Models
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.publisher import Publisher, RecordSet
from upperhand.streaming.reader import Reader

RATINGS = {"count_on": "impression", "reward_type": "rating", "min": 1, "max": 5}


class Rig(Service):
    """A service that can also be fed outcomes, and shows what the trainer has stored."""

    @property
    def clients(self):
        return KafkaClients(self.config)

    def report(self, *words):
        return json.loads(self.command(*words, "--json").stdout)

    async def log(self, outcomes, experiment=None, spread=None):
        """Values that are bytes go as they are."""
        key = (experiment or outcomes[0].experiment).encode()
        values = [msgspec.json.encode(o) if isinstance(o, Outcome) else o for o in outcomes]
        record_set = RecordSet.keyed(self.config.topics.outcomes, key, values)
        record_set.spread = record_set.spread if spread is None else spread
        async with Publisher(self.config) as publisher:
            await publisher.publish([record_set])

    async def changelog(self):
        """The live segments, each with its partition and value, and each partition's position."""
        live, positions = {}, {}
        async with Reader(self.config) as reader:
            async for partition, records in reader.scan_topic(self.config.topics.log):
                for record in records:
                    if record.key == POSITION_KEY:
                        positions[partition.partition] = position_of(record.value).offset
                    elif record.value is None:
                        live.pop(segment_of(record.key), None)
                    else:
                        live[segment_of(record.key)] = partition.partition, record.value
        return live, positions

    async def is_caught_up(self):
        async with Reader(self.config) as reader:
            ends = await reader.end_offsets(await reader.partitions([self.config.topics.outcomes]))
        _, positions = await self.changelog()
        return all(positions.get(key.partition, 0) == end for key, end in ends.items())

    async def serving(self, experiment):
        """The version that selectors would load, and its bytes."""
        async with Store(self.config) as store:
            models = Models(store)
            serving = (await models.serving()).get(experiment)
            return (serving.version, await models.load(serving.blob)) if serving else (None, None)

    async def wipe_redis(self):
        async with Store(self.config) as store:
            await store.redis.delete(*await store.redis.keys(store.key("*")))


async def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.1)


def ratings(experiment, count, first=0, tastes=True, **fields):
    """Sixty users rate ten arms. With tastes, half of them like the half that the rest dislike."""
    rng = np.random.default_rng(first)
    users, arms = rng.integers(60, size=count), rng.integers(10, size=count)
    liked = (users % 2 == arms % 2) if tastes else rng.random(count) < 0.5
    rewards = np.where(liked, 4, 1) + rng.integers(2, size=count)
    return [
        Outcome(experiment, str(n), f"arm{arm}", float(reward), to_time(n), f"user{user}", **fields)
        for n, (user, arm, reward) in enumerate(zip(users, arms, rewards, strict=True), first)
    ]
