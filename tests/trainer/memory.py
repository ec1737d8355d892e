"""A trainer in this process, on a Kafka in memory, that works only when a test tells it to."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

import msgspec

from tests.support.memory_kafka import MemoryKafka
from upperhand.config import make_config
from upperhand.control.follower import ControlFollower
from upperhand.control.records import Findings
from upperhand.control.seeding import seed_experiments
from upperhand.log import segments
from upperhand.log.builder import LogBuilder
from upperhand.log.omissions import Omissions
from upperhand.models.registry import ModelRegistry
from upperhand.runtime.errors import UpperhandError
from upperhand.store.connection import Store
from upperhand.store.models import Models
from upperhand.streaming.fetch import Fetch
from upperhand.streaming.publisher import spread_of
from upperhand.streaming.runs import Partition
from upperhand.trainer import job
from upperhand.trainer.intake import Intake
from upperhand.trainer.scheduler import Scheduler


class MemoryTable:
    """In place of `Table`. It holds every partition, and its local copy is the changelog itself."""

    generation = 1

    def __init__(self, kafka):
        self._kafka, self._topic = kafka, kafka.config.topics.log
        self.app = SimpleNamespace(
            end_offset=lambda partition: kafka.log(partition).end,
            partition_count=lambda topic: len(kafka.topics[topic].partitions),
        )

    def contents(self, number):
        latest = {r.key: r.value for r in self._kafka.log((self._topic, number)).records}
        return {key: value for key, value in latest.items() if value is not None}

    def holds(self, number):
        return True

    def keys_of(self, number):
        return list(self.contents(number))

    def read(self, number, key):
        return self.contents(number).get(key)

    async def write(self, number, changes):
        for key, value in changes.items():
            self._kafka.append(self._topic, value, partition=number, key=key)

    async def checkpoint(self, number):
        return False


class InlineProcess:
    """In place of `TrainingProcess`. `meanwhile` is awaited with each job before it is answered."""

    meanwhile = None

    async def send(self, order, values):
        self._order, self._values = order, list(values)

    async def answer(self):
        if self.meanwhile:
            await self.meanwhile(self._order)
        try:
            return job.run(self._order, self._values)
        except UpperhandError as error:
            return Findings("failed", str(error)), b""

    async def stop(self):
        pass


class MemoryTrainer:
    """The trainer's parts, with a clock that only `step` moves."""

    def __init__(self, config):
        self.now = 1_800_000_000_000
        self.kafka = MemoryKafka(config, self.clock)
        self.table, self.process = MemoryTable(self.kafka), InlineProcess()
        self.store, self.follower = Store(config), ControlFollower(self.kafka)

    def clock(self):
        return self.now

    def restart(self):
        kafka, follower = self.kafka, self.follower
        self.registry = ModelRegistry(kafka, follower, self.store, self.clock)
        self._intake = Intake(kafka.config, kafka.publisher(), kafka.reader(), follower, self.clock)
        self._intake.table = self.table
        self._scheduler = Scheduler(
            kafka, follower, self.registry, self._intake, self.process, self.clock
        )
        self._offsets = {Partition(kafka.config.topics.outcomes, n): 0 for n in range(2)}

    async def configure(self, experiments):
        settings = make_config({"experiments": experiments}).experiments
        await seed_experiments(self.kafka, self.follower, settings, self.now, overwrite=True)

    def log(self, outcomes, partition=None):
        for outcome in outcomes:
            number = spread_of(outcome.experiment.encode()) % 2 if partition is None else partition
            topic = self.kafka.config.topics.outcomes
            self.kafka.append(topic, msgspec.json.encode(outcome), partition=number)

    async def take_in(self, seconds=0):
        self.now += seconds * 1000
        while True:
            runs = {source: self.kafka.run(source, at) for source, at in self._offsets.items()}
            self._offsets = {source: run.end for source, run in runs.items()}
            await self._intake.take(Fetch(runs, self._offsets.__setitem__))
            if all(self.kafka.log(source).end == at for source, at in self._offsets.items()):
                return

    async def step(self, seconds=10):
        """Lets that time pass, and then does all that is due."""
        await self.follower.catch_up()
        await self.take_in(seconds)
        await self._scheduler.refresh()
        await self._scheduler.train_those_due()

    def history(self, experiment="films"):
        return self.follower.state.history(experiment)

    def segments(self):
        """The values of the live segments."""
        contents = self.table.contents(0) | self.table.contents(1)
        return [value for key, value in contents.items() if segments.segment_of(key)]

    async def serving(self, experiment="films"):
        """The version that selectors would load, and its bytes."""
        models = Models(self.store)
        serving = (await models.serving()).get(experiment)
        return (serving.version, await models.load(serving.blob)) if serving else (None, None)

    async def wipe_redis(self):
        names = ["serving", "stamp", "last-version", *(f"blob:{n}" for n in self.blob_names())]
        await self.store.redis.delete(*(self.store.key(f"models:{name}") for name in names))

    def blob_names(self):
        """Of every blob that was ever uploaded."""
        records = self.kafka.records(self.kafka.config.topics.models)
        return {record.key.decode().partition("/")[0] for record in records}


def stored_rows(values):
    """As they are stored, with no user hidden and no row left out."""
    builder = LogBuilder(None, Omissions(), 0)
    for value in values:
        builder.add_segment(value)
    return builder.finish()


@asynccontextmanager
async def memory_trainer(prefix, redis_url, experiments, **settings):
    servers = {"kafka": {"partitions": 2}, "redis": {"url": redis_url}}
    trainer = MemoryTrainer(make_config({"prefix": prefix, **servers, **settings}))
    await trainer.kafka.ensure_topics()
    async with trainer.store, trainer.follower:
        await trainer.configure(experiments)
        trainer.restart()
        yield trainer
        await trainer.wipe_redis()
