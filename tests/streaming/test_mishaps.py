"""Each puts in, at will, what otherwise takes a connection that breaks at one exact moment."""

import asyncio

import pytest
import uvloop

from tests.trainer.rig import until
from upperhand.runtime.errors import Unreachable
from upperhand.runtime.tasks import run_together
from upperhand.streaming.app import WholeFetchApp
from upperhand.streaming.reader import Reader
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
