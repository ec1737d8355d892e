"""The log in its table, through faults."""

import asyncio
import shutil

from aiokafka.admin import RecordsToDelete
from aiokafka.structs import TopicPartition

from tests.trainer.rig import RATINGS, ratings, until
from upperhand import local
from upperhand.admin.models import retrain
from upperhand.log import read_log
from upperhand.log.builder import LogBuilder
from upperhand.log.omissions import Omissions
from upperhand.streaming.admin import admin_client
from upperhand.streaming.publisher import RecordSet, spread_of
from upperhand.streaming.topics import add_partitions, ensure_topics

# They fall in different partitions, and both move when two partitions become five.
TWO = {"films": RATINGS, "songs": RATINGS}


async def ids_in_changelog(rig, experiment):
    builder = LogBuilder(["id"], Omissions(), 0)
    for segment, (_, value) in (await rig.changelog())[0].items():
        if segment.experiment == experiment:
            builder.add_segment(value)
    return sorted(map(int, builder.finish()["id"].to_pylist()))


async def rows_trained_on(rig, experiment):
    """Training reads the trainer's own copy of the table."""
    history = await asyncio.wait_for(retrain(rig.clients, experiment, wait=True), 120)
    return history.run.findings.rows


def is_on_disk(rig, value):
    files = [path for path in rig.config.data_dir.rglob("*") if path.is_file()]
    try:
        return any(value in path.read_bytes() for path in files)
    except FileNotFoundError:  # RocksDB has just replaced it
        return is_on_disk(rig, value)


async def recreate(rig, topic):
    async with admin_client(rig.config) as admin:
        await admin.delete_topics([topic])

        async def is_gone():
            return topic not in await admin.list_topics()

        await until(is_gone)
    await ensure_topics(rig.config)


async def test_each_outcome_is_logged_once_through_kills_and_a_deleted_data_dir(rig_for):
    rig = await rig_for()
    trainer = rig.start("trainer")
    garbage = [b"{", None, b'{"experiment": "films"}', b"[" * 100_000]
    await rig.log([*ratings("films", 10), *garbage, *ratings("films", 10)], "films")
    await until(rig.is_caught_up)
    assert (
        await until(lambda: trainer.metric("upperhand_unlogged_records_total", cause="unusable"))
        == 4
    )

    await rig.log(ratings("films", 10, first=10))
    trainer.kill()
    await rig.log(ratings("films", 10, first=20))
    assert len(await read_log(rig.clients, "films", ["reward"])) == 30
    shutil.rmtree(rig.config.data_dir)
    changes = [b"deleted" * 10_000, b"kept" * 20_000, None], [b"old", b"new", b"old"]
    async with rig.clients.publisher() as publisher:
        await publisher.publish([RecordSet(rig.config.topics.log, *changes, spread=0)])
    trainer = rig.start("trainer")
    assert await rows_trained_on(rig, "films") == 30
    await until(lambda: is_on_disk(rig, b"kept" * 9) and not is_on_disk(rig, b"deleted" * 9))

    shutil.rmtree(rig.config.data_dir)
    await rig.log(ratings("films", 10, first=30))
    await until(lambda: "restoring the table" in trainer.log())
    assert await rows_trained_on(rig, "films") == 40
    assert await ids_in_changelog(rig, "films") == list(range(40))


async def test_two_trainers_share_a_data_dir_and_take_over_from_each_other(rig_for):
    rig = await rig_for(TWO)
    first, second = rig.start("trainer"), rig.start("trainer")

    def owned(trainer):
        return [
            name
            for name in TWO
            if trainer.metric("upperhand_retrain_every_seconds", experiment=name)
        ]

    await until(lambda: len(owned(first)) == len(owned(second)) == 1)
    for step in range(6):
        for name in TWO:
            await rig.log(ratings(name, 5, first=5 * step))
        if step == 1:
            await until(rig.is_caught_up)
            first.stop()
        if step == 3:
            first = rig.start("trainer")
            second.kill()
    for name in TWO:
        assert await rows_trained_on(rig, name) == 30
        assert await ids_in_changelog(rig, name) == list(range(30))


async def test_outcomes_reach_their_log_from_any_partition_and_after_more_are_added(rig_for):
    rig = await rig_for(TWO)
    trainer = rig.start("trainer")
    for name in TWO:
        await rig.log(ratings(name, 10), spread=0)
        await rig.log(ratings(name, 10, first=10), spread=1)
    await until(rig.is_caught_up)
    await add_partitions(rig.config, rig.config.topics.outcomes, 5)

    async def all_are_home():
        live, _ = await rig.changelog()
        homes = {name: spread_of(name.encode()) % 5 for name in TWO}
        return {(s.experiment, at) for s, (at, _) in live.items()} == set(homes.items())

    await until(all_are_home)
    assert "outcomes has 5 partitions" in trainer.log()
    for name in TWO:
        assert await rows_trained_on(rig, name) == 20
        assert len(await read_log(rig.clients, name, ["arm"])) == 20


async def test_lost_topics_are_recovered_or_reported_with_the_size_of_the_gap(rig_for):
    rig = await rig_for()
    topics, trainer = rig.config.topics, rig.start("trainer")
    await rig.log(ratings("films", 10))
    await until(rig.is_caught_up)

    trainer.stop()
    await recreate(rig, topics.log)
    trainer = rig.start("trainer")
    await until(rig.is_caught_up)
    assert await ids_in_changelog(rig, "films") == list(range(10))

    trainer.stop()
    await recreate(rig, topics.outcomes)
    await rig.log(ratings("films", 20, first=10))
    assert len(await read_log(rig.clients, "films", ["arm"])) == 30
    async with admin_client(rig.config) as admin:
        home = TopicPartition(topics.outcomes, spread_of(b"films") % 2)
        await admin.delete_records({home: RecordsToDelete(3)})
    trainer = rig.start("trainer")
    assert await rows_trained_on(rig, "films") == 27
    assert "Kafka deleted 3 records" in trainer.log()


async def test_the_trainer_resumes_unaided_after_the_broker_was_away(rig_for):
    with local.Kafka() as broker:
        rig = await rig_for(broker=broker)
        trainer = rig.start("trainer")
        await rig.log(ratings("films", 10))
        broker.kill()
        await until(lambda: "waiting for Kafka" in trainer.log())
        broker.start()
        await rig.log(ratings("films", 10, first=10))
        assert await rows_trained_on(rig, "films") == 20
        assert await ids_in_changelog(rig, "films") == list(range(20))
        assert "Traceback" not in trainer.log()
