"""A whole selector on real Redis, with Kafka in memory, and with the test as the clock."""

import asyncio
import uuid
from contextlib import asynccontextmanager

import msgspec

from tests.support.memory_kafka import MemoryKafka
from upperhand.admin.rebuild import rebuild
from upperhand.config import make_config
from upperhand.control.follower import ControlFollower
from upperhand.inputs.starts import record_starts
from upperhand.ledger.choosing.drafting import Chooser
from upperhand.ledger.tickets import ensure_ticket_key
from upperhand.messages import Request
from upperhand.recovery.checkpoints import Checkpointer, recall_sightings
from upperhand.recovery.supervisor import Supervisor
from upperhand.reports.status import read_status
from upperhand.selector.agent import Agent
from upperhand.selector.closing import Closer
from upperhand.selector.forwarding import Forwarder
from upperhand.selector.http_backend import HttpBackend
from upperhand.selector.http_batcher import HttpBatcher
from upperhand.selector.input_ends import InputEnds
from upperhand.selector.upkeep import Upkeep
from upperhand.store.connection import Store
from upperhand.streaming.fetch import Fetch
from upperhand.streaming.runs import LOG_APPEND_TIME, Partition

NOW = 1_700_000_000_000


class _RecordingKafka(MemoryKafka):
    """Keeps the selector's output in the order in which it was published."""

    def __init__(self, config, clock):
        super().__init__(config, clock)
        self.published = {"selections": [], "outcomes": [], "rejected": []}

    def append(self, topic, value, **record):
        if topic in self.config.topics and (name := topic.rpartition(".")[2]) in self.published:
            self.published[name].append(msgspec.json.decode(value))
        return super().append(topic, value, **record)


class Selector:
    """The parts of one selector. Nothing runs unless the test calls it."""

    async def start(self, clients, store):
        config, self.clients = clients.config, clients
        await clients.ensure_topics()
        self.control = await ControlFollower(clients).__aenter__()
        self.clock = await clients.clock().__aenter__()
        reader, publisher, chooser = clients.reader(), clients.publisher(), Chooser({})
        await ensure_ticket_key(clients, self.control)
        self.supervisor = Supervisor(clients, store, self.control, self.clock)
        await self.supervisor.start()
        await record_starts(clients, self.control)
        self.ends = InputEnds(config, reader, self.clock)
        recall_sightings(self.control.state.checkpoint, self.ends.arrivals)
        self.checkpointer = Checkpointer(clients, self.ends.arrivals)
        self.upkeep = Upkeep(clients, chooser, self.checkpointer)
        self.agent = Agent(config, self.supervisor, chooser, self.ends, (reader, publisher))
        self.closer = Closer(config.topics, self.ends, publisher)
        self.batcher = HttpBatcher(config, self.supervisor, chooser, publisher)
        self.forwarder = Forwarder(config, publisher)
        self.http = HttpBackend(self.supervisor, self.batcher, self.forwarder)
        self.supervisor.flushes.append(self.batcher.publish)
        await self.upkeep.start(self.session)
        await self.ends.note(self.session)
        return self

    @property
    def session(self):
        return self.supervisor.session


class Rig:
    def __init__(self, values, store):
        self._values, self.store, self.now = values, store, NOW
        self.config = make_config(values)
        self.kafka = _RecordingKafka(self.config, lambda: self.now)
        self.published, self.position, self.selector = self.kafka.published, {}, None
        for source in self.config.inputs:
            self.kafka.create(source.topic, 2, LOG_APPEND_TIME)

    async def restart(self, **changes):
        """`changes` are to the file's experiment, or replace its `experiments`."""
        if self.selector:
            await self.selector.upkeep.announce(self.session, alive=False)
        self.selector = await self.another(**changes)
        self.config = self.kafka.config

    async def another(self, experiments=None, **changes):
        """A second selector, whose file may differ."""
        own = self._values["experiments"]
        self._values["experiments"] = experiments or own | {"e": own["e"] | changes}
        self.kafka.config = make_config(self._values)
        return await Selector().start(self.kafka, self.store)

    @property
    def session(self):
        return self.selector.session

    def topic(self, name):
        return name if "." in name else f"{self.config.prefix}.{name}"

    def ends(self):
        return {
            Partition(topic, number): log.end
            for topic in self.config.input_topics
            for number, log in enumerate(self.kafka.topics[topic].partitions)
        }

    def append(self, topic, message, time=None, partition=0, **record):
        """`time` is in milliseconds from when the clock started, and is now by default."""
        if isinstance(message, dict):
            message = msgspec.json.encode(
                message if "." in topic else {"experiment": "e"} | message
            )
        stamp = None if time is None else NOW + time
        self.kafka.append(
            self.topic(topic), message, partition=partition, timestamp=stamp, **record
        )

    async def read(self, spans=None):
        """One fetch of these ranges of offsets; or all that is unread, following any seeks."""
        while True:
            own = spans or {p: (self.position.get(p, 0), end) for p, end in self.ends().items()}
            runs, seeks = {key: self.kafka.run(key, *span) for key, span in own.items()}, {}
            await self.selector.agent.handle(Fetch(dict(runs), seeks.__setitem__))
            for key, run in runs.items():
                self.position[key] = max(self.position.get(key, 0), run.end)
            self.position |= seeks
            if spans or not seeks:
                return

    async def read_in_any_order(self, random):
        """Any partitions, any amount of each, and now and then from an offset read before."""
        ends = self.ends()
        while unread := [key for key, end in ends.items() if self.position.get(key, 0) < end]:
            spans = {}
            for key in random.sample(unread, random.randint(1, len(unread))):
                at = self.position.get(key, 0)
                start = random.choice([at, at, random.randint(0, at)])
                spans[key] = start, random.randint(start + 1, ends[key])
            await self.read(spans)

    async def select(self, *requests):
        first = len(self.published["selections"])
        for request in requests:
            self.append("requests", request)
        await self.read()
        return self.published["selections"][first:]

    async def over_http(self, *requests, selector=None):
        messages = [msgspec.convert({"experiment": "e"} | one, Request) for one in requests]
        selector = selector or self.selector
        committing = asyncio.create_task(selector.batcher.commit_forever())
        try:
            await selector.http.check(messages)
            answers = await selector.http.select(messages)
            await selector.batcher.idle()
        finally:
            committing.cancel()
        return list(map(msgspec.json.decode, answers))

    async def close(self, time):
        """Moves the clock, reads all that is unread, and closes what is then due."""
        self.now = NOW + time
        await self.read({key: (self.position.get(key, 0),) * 2 for key in self.ends()})
        await self.selector.ends.note(self.session)
        await self.read()
        await self.selector.closer.close(self.session)

    async def checkpoint(self):
        await self.selector.checkpointer.write(self.session)

    async def rebuild(self, exclude=(), readmit=False):
        return await rebuild(self.kafka, [(NOW + a, NOW + b) for a, b in exclude], readmit)

    async def status(self, experiment="e"):
        return (await read_status(self.config, self.store, experiment))["experiments"][experiment]

    async def total(self, counter):
        return sum(arm[counter] for arm in (await self.status())["arms"].values())

    async def keys(self):
        pattern = self.store.key("*")
        return [key async for key in self.store.redis.scan_iter(pattern, count=10_000)]

    async def wipe(self):
        if keys := await self.keys():
            await self.store.redis.delete(*keys)

    async def snapshot(self):
        """Returns what puts Redis back to this moment."""
        dumps = {key: await self.store.redis.dump(key) for key in await self.keys()}

        async def go_back():
            await self.wipe()
            for key, dump in dumps.items():
                await self.store.redis.restore(key, 0, dump)

        return go_back


@asynccontextmanager
async def rigged(redis_url, experiment, start=True, **settings):
    """The experiment is named "e"."""
    values = {"prefix": f"rig-{uuid.uuid4().hex}", "redis": {"url": redis_url}, **settings}
    values["http"] = {"deadline": "60s"} | values.get("http", {})  # the one clock that is real
    values |= {"experiments": {"e": experiment}, "kafka": {"partitions": 2}}
    async with Store(make_config(values)) as store:
        rig = Rig(values, store)
        try:
            if start:
                await rig.restart()
            yield rig
        finally:
            await rig.wipe()
