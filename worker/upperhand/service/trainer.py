"""The trainer: an agent that fills the table, and a scheduler that trains from it."""

import asyncio
import logging
import math
import shutil
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from upperhand import metrics
from upperhand.config import Config
from upperhand.control.follower import ControlFollower
from upperhand.control.seeding import seed_experiments
from upperhand.models.registry import ModelRegistry
from upperhand.runtime.clock import Clock
from upperhand.runtime.errors import Unreachable, UpperhandError
from upperhand.runtime.health import health
from upperhand.runtime.tasks import run_together
from upperhand.store.connection import Store
from upperhand.streaming.app import WholeFetchApp
from upperhand.streaming.broker_clock import BrokerClock
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.connection import FAILURES
from upperhand.streaming.reader import Reader
from upperhand.streaming.table import CacheLost, Table, own_folder
from upperhand.streaming.topics import add_partitions, ensure_topics
from upperhand.trainer import gauges
from upperhand.trainer.intake import Intake
from upperhand.trainer.process import TrainingProcess
from upperhand.trainer.scheduler import Scheduler, patiently
from upperhand.web.server import serving

log = logging.getLogger(__name__)


async def serve(clients: KafkaClients, overwrite_settings: bool) -> None:
    """Until cancelled. Servers must answer at the start; later outages are waited out."""
    config = clients.config
    async with (
        serving(config.http, config.http.trainer_bind, metrics.TRAINER),
        Store(config) as store,
    ):
        await clients.ensure_topics()
        async with ControlFollower(clients) as follower, clients.clock() as clock:
            await seed_experiments(
                clients, follower, config.experiments, clock(), overwrite_settings
            )
            gauges.start(follower.state, config.http.metric_experiments)
            log.info("keeping the log; HTTP on %s", config.http.trainer_bind)
            run_app = partial(_run_app, clients, follower, store, clock)
            await run_together(
                follower.follow(poll_seconds=0.5), _keep_time(clock), _restarting(config, run_app)
            )


async def _keep_time(clock: BrokerClock) -> None:
    while True:
        await patiently(clock.sync)
        await asyncio.sleep(1)


async def _restarting(config: Config, run_app: Callable[[Path], Awaitable[None]]) -> None:
    lost_at = -math.inf
    while True:
        with own_folder(config.data_dir / config.prefix) as folder:
            try:
                await run_app(folder)
            except CacheLost as error:
                if (now := asyncio.get_running_loop().time()) < lost_at + 10:
                    raise UpperhandError(f"data_dir: cannot use {folder}: {error}") from None
                log.warning("%s; restoring the table from Kafka", error)
                shutil.rmtree(folder / "table", ignore_errors=True)
                lost_at = now
            except (Unreachable, *FAILURES) as error:
                # Faust gives up if Kafka goes away during the table's recovery.
                health.down("Kafka", str(error) or "no answer")
                await asyncio.sleep(1)


async def _run_app(
    clients: KafkaClients, follower: ControlFollower, store: Store, clock: Clock, folder: Path
) -> None:
    config = clients.config
    async with clients.publisher() as publisher, clients.reader() as reader:
        intake = Intake(config, publisher, reader, follower, clock)
        app = WholeFetchApp(
            config,
            "trainer",
            [config.topics.outcomes],
            intake.handle,
            tick=1.0,
            datadir=folder / "table",
            consumer_max_fetch_size=4 << 20,
            recovery_consistency_check=False,
        )
        intake.table = Table(app, config.topics.log, publisher, reader)
        registry = ModelRegistry(clients, follower, store, clock)
        scheduler = Scheduler(clients, follower, registry, intake, TrainingProcess(), clock)
        watch = _watch_topics(config, reader, intake)
        try:
            await run_together(app.run(), scheduler.run(), scheduler.watch(), watch)
        finally:
            intake.table.close()


async def _watch_topics(config: Config, reader: Reader, intake: Intake) -> None:
    """Faust pairs each partition of the outcomes with one of the changelog."""
    pair = config.topics.outcomes, config.topics.log
    while True:
        await asyncio.sleep(2)
        if not intake.table.app.is_consuming:
            continue
        metrics.TRAINER_LAG.set(intake.lag())
        known = set(map(intake.table.app.partition_count, pair))
        if len(known) == 1 and None not in known:
            health.up("the log's topics")
            continue
        with suppress(Unreachable):
            partitions = await reader.partitions(pair)
            counts = {topic: sum(p.topic == topic for p in partitions) for topic in pair}
            fewer, more = sorted(pair, key=counts.__getitem__)
            if counts[fewer] == counts[more] > 0:
                continue
            problem = f"{more} has {counts[more]} partitions, and {fewer} has {counts[fewer]}"
            health.down("the log's topics", f"{problem}; it needs as many, which will be tried")
            await ensure_topics(config)
            if counts[fewer]:
                await add_partitions(config, fewer, counts[more])
