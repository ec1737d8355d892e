import asyncio
from contextlib import asynccontextmanager

import pytest

from upperhand.config import make_config
from upperhand.control.follower import ControlFollower, read_control
from upperhand.control.records import ArmRecord, Checkpoint, Erasure, Exclusion, Rollback
from upperhand.control.writer import write_control
from upperhand.runtime.errors import Unreachable
from upperhand.runtime.health import health
from upperhand.streaming.clients import KafkaClients

PAUSE = ArmRecord("banner", "a", "paused")


@asynccontextmanager
async def following(follower):
    task = asyncio.create_task(follower.follow())
    try:
        yield
        assert not task.done()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


async def test_each_caller_sees_what_it_wrote_before_catching_up(clients, follower):
    clients.scan_size = 1

    async def write_and_look(user):
        for _ in range(user):
            await asyncio.sleep(0)
        await write_control(clients, Erasure(user))
        await follower.catch_up()
        return user in follower.state.erased

    assert all(await asyncio.gather(*map(write_and_look, range(50))))


async def test_a_cancelled_read_loses_nothing(clients, follower):
    clients.scan_size = 1
    await write_control(clients, *map(Erasure, range(20)))
    reading = asyncio.create_task(follower.catch_up())
    while not len(follower.state.erased):  # noqa: ASYNC110
        await asyncio.sleep(0)
    reading.cancel()
    await follower.catch_up()
    assert reading.cancelled() and follower.state.erased.tolist() == list(range(20))


async def test_the_edition_rises_only_when_the_rules_change(clients, follower):
    async def edition_after(*records, delete=()):
        await write_control(clients, *records, delete=delete)
        await follower.catch_up()
        return follower.state.edition

    assert await edition_after(Checkpoint(5), Rollback("banner", 0)) == 0
    assert await edition_after(PAUSE, Erasure(1), Exclusion(1, 2)) == 3
    assert await edition_after(PAUSE, delete=[Exclusion(8, 9)]) == 3
    assert await edition_after(delete=[Exclusion(1, 2)]) == 4


async def test_a_snapshot_is_left_alone_by_later_records(clients, follower):
    arms = follower.state.arms
    await write_control(clients, PAUSE)
    await follower.catch_up()
    assert not arms and follower.state.arms == {("banner", "a"): PAUSE}


async def test_following_waits_out_an_outage(clients, follower):
    async with following(follower):
        clients.away = True
        with pytest.raises(Unreachable):
            await follower.catch_up()
        await until(lambda: not health.is_up("Kafka"))
        clients.away = False
        await write_control(clients, PAUSE)
        await until(lambda: follower.state.arms and health.is_up("Kafka"))


@pytest.mark.parametrize("refilled", [0, 1, 3, 9])
async def test_what_a_recreated_topic_lost_is_kept_and_written_back(clients, follower, refilled):
    await write_control(clients, PAUSE, Erasure(7), Checkpoint(1))
    await follower.catch_up()
    clients.recreate(clients.config.topics.control)
    await write_control(clients, *[Checkpoint(2)] * refilled)
    clients.away = True  # a topic that refills to its old length is checked after any outage
    with pytest.raises(Unreachable):
        await follower.catch_up()
    clients.away = False
    expected = [PAUSE, Erasure(7), Checkpoint(2 if refilled else 1)]
    async with following(follower):
        await until(lambda: len(clients.records(clients.config.topics.control)) > refilled)
    for state in follower.state, await read_control(clients):
        assert sorted(state, key=str) == sorted(expected, key=str)


async def test_a_deleted_topic_is_made_again(clients, follower):
    await write_control(clients, Erasure(7))
    await follower.catch_up()
    clients.delete(topic := clients.config.topics.control)
    async with following(follower):
        await until(lambda: topic in clients.topics and clients.records(topic))
    assert (await read_control(clients)).erased.tolist() == [7]


async def test_a_topic_that_is_unknown_for_a_moment_is_not_taken_for_lost(
    clients, follower, caplog
):
    await write_control(clients, PAUSE)
    await follower.catch_up()
    hidden, clients.topics = clients.topics, {}
    with pytest.raises(Unreachable):
        await follower.catch_up()
    await follower.catch_up()
    clients.topics = hidden
    await follower.catch_up()
    assert follower.state.arms and not caplog.records


async def test_compaction_is_not_taken_for_a_loss(clients, follower, caplog):
    await write_control(clients, PAUSE, Checkpoint(1))
    await follower.catch_up()
    await write_control(clients, Checkpoint(2))
    clients.compact(clients.config.topics.control)
    await follower.catch_up()
    assert follower.state.checkpoint.time == 2 and not caplog.records


async def test_a_real_broker_is_followed_from_before_the_topic_exists(kafka, prefix):
    clients = KafkaClients(make_config({"prefix": prefix, "kafka": {"brokers": [kafka.address]}}))
    large = Checkpoint(unmatched={f"{n:0256}": n for n in range(8000)})
    async with ControlFollower(clients) as follower, following(follower):
        await clients.ensure_topics()
        await write_control(clients, PAUSE)
        await until(lambda: follower.state.arms)
        await write_control(clients, large)
        await follower.catch_up()
        assert follower.state.checkpoint == large
