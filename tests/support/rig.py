"""The selector's agent and closer on real Redis, with the test as Kafka and as the clock."""

import uuid
from contextlib import asynccontextmanager
from types import SimpleNamespace
from unittest import mock

import msgspec

from upperhand.config import make_config
from upperhand.reports.status import read_status
from upperhand.selector.agent import Agent
from upperhand.selector.choosing import Chooser
from upperhand.selector.closing import Closer
from upperhand.selector.recovery import Keeper
from upperhand.selector.watermarks import Watermarks
from upperhand.store import catalog
from upperhand.store.connection import Store
from upperhand.store.mirror import Mirror
from upperhand.streaming.fetch import Fetch
from upperhand.streaming.runs import Partition, Run

NOW = 1_700_000_000_000


class Rig:
    def __init__(self, config, store):
        self.config, self.store, self.now = config, store, NOW
        self.log = {Partition(topic, n): [] for topic in config.input_topics for n in range(2)}
        self.position = dict.fromkeys(self.log, 0)
        self.published = {"selections": [], "outcomes": [], "rejected": []}

    async def restart(self):
        config, store = self.config, self.store
        mirror = await Mirror.load(store)
        self.keeper = Keeper(config, store, mirror, self, config.max_open)
        watermarks = Watermarks()
        self.agent = Agent(config, self.keeper, Chooser({}), self, watermarks)
        self.closer = Closer(config, self, self, watermarks)

    def append(self, topic, message, time=0, partition=0, key=None, headers=()):
        """`time` is in milliseconds from when the clock started."""
        name = topic if "." in topic else f"{self.config.prefix}.{topic}"
        records = self.log[Partition(name, partition)]
        if isinstance(message, dict):
            message = msgspec.json.encode(
                message if "." in topic else {"experiment": "e"} | message
            )
        records.append(
            SimpleNamespace(
                offset=len(records),
                timestamp=NOW + time,
                timestamp_type=0,
                key=key,
                value=message,
                headers=headers,
            )
        )

    async def read(self, spans=None):
        """One fetch: of these ranges of offsets, or of all that is unread."""
        if spans is None:
            spans = {key: (at, len(self.log[key])) for key, at in self.position.items()}
        runs = {key: Run(a, b, self.log[key][a:b]) for key, (a, b) in spans.items()}
        await self.agent.handle(Fetch(runs, seek=None))
        for key, (_, end) in spans.items():
            self.position[key] = max(self.position[key], end)

    async def close(self, time):
        """Moves the clock, reads all that is unread, and closes what is then due."""
        self.now = NOW + time
        await self.read({key: (at, at) for key, at in self.position.items()})
        await self.closer.note_ends(self.keeper.session)
        await self.read()
        await self.closer.close(self.keeper.session)

    async def status(self):
        return (await read_status(self.config, self.store, "e"))["experiments"]["e"]

    async def keys(self):
        pattern = self.store.key("*")
        return [key async for key in self.store.redis.scan_iter(pattern, count=10_000)]

    # In place of the reader and the publisher.

    async def partitions(self, topics):
        return list(self.log)

    async def end_offsets(self, partitions):
        return {key: len(self.log[key]) for key in partitions}

    async def offsets_at(self, partitions, time):
        times = {key: [*(r.timestamp for r in self.log[key]), time] for key in partitions}
        return {key: [at >= time for at in own].index(True) for key, own in times.items()}

    async def publish_patiently(self, parcels):
        for parcel in parcels:
            self.published[parcel.topic.split(".")[-1]] += map(msgspec.json.decode, parcel.values)


@asynccontextmanager
async def rigged(redis_url, experiment, **settings):
    """The experiment is named "e"."""
    values = {"prefix": f"rig-{uuid.uuid4().hex}", "redis": {"url": redis_url}, **settings}
    config = make_config(values | {"experiments": {"e": experiment}})
    async with Store(config) as store:
        await catalog.create_ledger(store)
        await catalog.register_experiments(store, config.experiments)
        rig = Rig(config, store)
        await rig.restart()
        with (
            mock.patch("upperhand.selector.agent.milliseconds", lambda: rig.now),
            mock.patch("upperhand.selector.closing.milliseconds", lambda: rig.now),
        ):
            try:
                yield rig
            finally:
                await store.redis.delete(*await rig.keys())
