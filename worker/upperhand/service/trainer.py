"""The trainer: an agent that fills the table, and a timer that trains from it."""

import asyncio
import logging
import shutil
from contextlib import suppress
from pathlib import Path

from upperhand import metrics
from upperhand.config import Config
from upperhand.models.registry import Shelf
from upperhand.runtime.errors import Unreachable, UpperhandError
from upperhand.runtime.health import health
from upperhand.runtime.tasks import run_together
from upperhand.store.connection import Store
from upperhand.streaming.app import WholeFetchApp
from upperhand.streaming.connection import FAILURES
from upperhand.streaming.publisher import Publisher
from upperhand.streaming.reader import Reader
from upperhand.streaming.table import CacheLost, Table, own_folder
from upperhand.streaming.topics import add_partitions, ensure_topics
from upperhand.trainer import gauges
from upperhand.trainer.intake import Intake
from upperhand.trainer.timer import Timer
from upperhand.web.server import serving

log = logging.getLogger(__name__)


async def serve(config: Config) -> None:
    """Until cancelled. Servers must answer at the start; later outages are waited out."""
    gauges.start(config)
    async with (
        serving(config.http, config.http.trainer_bind, metrics.TRAINER),
        Store(config) as store,
    ):
        await ensure_topics(config)
        log.info("keeping the log; HTTP on %s", config.http.trainer_bind)
        lost_at = -60.0
        while True:
            with own_folder(config.data_dir / config.prefix) as folder:
                try:
                    await _run(config, store, folder)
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


async def _run(config: Config, store: Store, folder: Path) -> None:
    async with Publisher(config) as publisher, Reader(config) as reader:
        intake = Intake(config, publisher, reader)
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
        timer = Timer(config, intake, Shelf(config, store, reader))
        watch = _watch_topics(config, reader, intake)
        try:
            await run_together(app.run(), timer.run(), timer.follow(), watch)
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
