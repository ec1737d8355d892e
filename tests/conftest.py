"""Real servers, started once for the whole run. Tests share them, each under its own `prefix`.

TEST_KAFKA (host:port) and TEST_REDIS (host:port) name servers that are already running. A test
that stops or reconfigures a server starts its own from `upperhand.local`.
"""

import contextlib
import os
import uuid
from types import SimpleNamespace

import pytest

from tests.scheduling import without_kafka
from tests.support import Service
from tests.support.browser import chromium, reset
from tests.support.rig import rigged
from upperhand import local
from upperhand.runtime.health import health


@pytest.fixture(scope="session")
def kafka(pytestconfig):
    """Has an `address`."""
    assert not without_kafka(pytestconfig), "this test needs @pytest.mark.kafka"
    if address := os.environ.get("TEST_KAFKA"):
        yield SimpleNamespace(address=address)
    else:
        with local.Kafka() as server:
            yield server


@pytest.fixture(scope="session")
def redis_server():
    """Has an `address` and a `url`."""
    if address := os.environ.get("TEST_REDIS"):
        yield SimpleNamespace(address=address, url=f"redis://{address}/0")
    else:
        with local.Redis() as server:
            yield server


@pytest.fixture
def prometheus():
    """Call it with the addresses to scrape."""
    with contextlib.ExitStack() as servers:
        yield lambda *targets: servers.enter_context(local.Prometheus(targets))


@pytest.fixture(scope="module")
def _chromium():
    with chromium() as driver:
        yield driver


@pytest.fixture
def browser(_chromium):
    """A Selenium driver on a blank page. The tests of one file share its process."""
    reset(_chromium)
    return _chromium


@pytest.fixture(autouse=True)
def _healthy_process():
    """An outage that one test makes up must not reach the next."""
    yield
    health.__init__()


@pytest.fixture
def prefix():
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def make_service(kafka, redis_server, tmp_path):
    """Call it with the experiments and other settings. Its workers stop when the test ends."""
    with contextlib.ExitStack() as services:
        yield lambda experiments, **settings: services.enter_context(
            Service(tmp_path, kafka.address, redis_server.url, experiments, **settings)
        )


@pytest.fixture
async def make_rig(redis_server):
    """Arms a and b, clicks and a window of 10 s, unless the call says otherwise."""
    async with contextlib.AsyncExitStack() as rigs:

        async def make(settings=None, **experiment):
            usual = {"arms": ["a", "b"], "count_on": "impression", "window": "10s"}
            rig = rigged(redis_server.url, usual | experiment, **settings or {})
            return await rigs.enter_async_context(rig)

        yield make
