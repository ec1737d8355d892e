"""Each puts in, at will, what otherwise takes a connection that breaks at one exact moment."""

import asyncio
import socket

import pytest
import uvloop

from tests.trainer.rig import until
from upperhand import local
from upperhand.config import make_config
from upperhand.runtime.errors import Unreachable
from upperhand.runtime.tasks import run_together
from upperhand.streaming.app import WholeFetchApp
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.publisher import RecordSet
from upperhand.streaming.reader import Reader
from upperhand.streaming.table import Table
from upperhand.streaming.topics import ensure_topics

BANNER = {"banner": {"arms": ["a"], "count_on": "selection"}}


@pytest.fixture
async def reading(make_service):
    """A service, an app that has read its first request, that app's task, and the values read."""
    service, values = make_service(BANNER), []
    await ensure_topics(config := service.config)

    async def handle(fetch):
        values.extend(record.value for run in fetch.runs.values() for record in run.records)

    app = WholeFetchApp(config, "selector", [config.topics.requests], handle)
    running = asyncio.create_task(app.run())
    service.send("requests", [b"first"])
    await until(lambda: values)
    yield service, app, running, values
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)


async def test_a_fetch_that_faust_drops_from_its_queue_is_read_again(reading):
    service, app, _, values = reading
    enqueue = app.consumer.callback

    async def enqueue_as_recovery_ends(message):
        app.consumer.callback = enqueue
        await enqueue(message)
        app.flow_control.resume()

    app.consumer.callback = enqueue_as_recovery_ends
    service.send("requests", [b"second"])

    await until(lambda: values == [b"first", b"second"], 60)


async def test_a_client_that_has_stopped_working_ends_the_app(reading):
    _, app, running, _ = reading

    app.consumer.kafka._fetcher._fetch_task.cancel()

    with pytest.raises(Unreachable, match="stopped working"):
        await asyncio.wait_for(running, 60)


def test_a_connection_that_was_lost_a_moment_ago_is_made_again(make_service):
    config = make_service(BANNER).config

    async def ends_after_a_loss():
        await ensure_topics(config)
        async with Reader(config) as reader:
            partitions = await reader.partitions([config.topics.requests])
            await reader.end_offsets(partitions)
            for connection in reader._consumer._client._conns.values():
                # As after a reset: the transport is gone before the reading task hears of it.
                connection._writer.transport.set_protocol(asyncio.Protocol())
                connection._writer.transport.abort()
                connection._closed_fut.set_result(None)
            await asyncio.sleep(0.05)
            return await reader.end_offsets(partitions)

    assert list(uvloop.run(ends_after_a_loss()).values()) == [0, 0]


async def test_a_loop_that_a_library_cancels_ends_the_others():
    async def slip():
        raise asyncio.CancelledError

    with pytest.raises(RuntimeError, match="slip"):
        await asyncio.wait_for(run_together(slip(), asyncio.Event().wait()), 60)


async def test_a_silent_address_among_the_brokers_holds_no_client_up(kafka, prefix, monkeypatch):
    # With no timeout to rescue it, a client that waited for the silent address would hang.
    monkeypatch.setattr("upperhand.streaming.connection.REQUEST_TIMEOUT", 3600)
    with socket.create_server((local.HOST, 0)) as silent:
        brokers = [f"{local.HOST}:{silent.getsockname()[1]}"] * 3 + [kafka.address]
        clients = KafkaClients(make_config({"prefix": prefix, "kafka": {"brokers": brokers}}))

        async with asyncio.timeout(60):
            await clients.ensure_topics()
            async with clients.clock(), clients.reader() as reader:
                [models] = await reader.partitions([clients.config.topics.models])
                assert await reader.end_offsets([models]) == {models: 1}


async def test_a_write_to_a_missing_topic_names_it(kafka, prefix):
    config = make_config({"prefix": prefix, "kafka": {"brokers": [kafka.address]}})
    async with KafkaClients(config).publisher() as publisher:
        publisher._producer.client._request_timeout_ms = 100

        with pytest.raises(Unreachable, match=f"found no topic {config.topics.selections}"):
            await publisher.publish([RecordSet(config.topics.selections, [b"{}"])])


async def test_an_idle_table_writes_so_that_kafka_can_compact_it(make_service, monkeypatch):
    monkeypatch.setattr("upperhand.streaming.table._ROLL_EVERY", 0)
    clients = KafkaClients(config := make_service(BANNER).config)
    await clients.ensure_topics()
    checkpoints = []

    async def handle(fetch):
        if table.generation is not None:
            checkpoints.append(await table.checkpoint(0))

    async with clients.publisher() as publisher, clients.reader() as reader:
        topics = [config.topics.outcomes]
        app = WholeFetchApp(config, "trainer", topics, handle, tick=0.1, datadir=config.data_dir)
        table = Table(app, config.topics.log, publisher, reader)
        running = asyncio.create_task(app.run())
        await until(lambda: len(checkpoints) > 2)
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)
        table.close()

        written = [r async for _, records in reader.scan_topic(config.topics.log) for r in records]
    assert written and {record.value for record in written} == {None}
    assert not any(checkpoints)
