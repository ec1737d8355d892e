"""A pytest plugin that marks the tests that need Kafka, and runs files side by side.

Under pytest-xdist the main process starts Kafka and Redis once, and names them to its workers.
"""

import contextlib
import os
import subprocess
import sys

import pytest

from upperhand import local
from upperhand.local import server

# The folders whose files take longest. They start first, so that no worker is left with one.
SLOWEST = ["faults", "recovery", "trainer", "managed", "examples", "console", "selector", "deploy"]
# These lie below `server.PORTS`, which a demo that a test starts still draws from.
PORTS = range(10_000, server.PORTS.start)
# Otherwise each process that the first tests start would compile the same kernels.
WARM_UPS = [
    "from upperhand.policies import warm_up; warm_up()",
    "from upperhand.ledger.step import warm_up; warm_up();"
    "from upperhand.policies import warm_up_slates; warm_up_slates()",
]


def without_kafka(config):
    return "not kafka" in config.option.markexpr


def pytest_configure(config):
    config.addinivalue_line("markers", "kafka: needs a real broker, so `make quick` leaves it out")
    # With no bytecode cache, each process that a test starts would compile all that it imports.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # A port is chosen before it is bound, so each process draws from ports of its own.
    if worker := getattr(config, "workerinput", None):
        number, count = int(worker["workerid"].removeprefix("gw")), worker["workercount"]
        server.PORTS = PORTS[number % count :: count]


def pytest_xdist_setupnodes(config):
    servers = contextlib.ExitStack()
    config.add_cleanup(servers.close)
    compilers = [subprocess.Popen([sys.executable, "-c", code]) for code in WARM_UPS]
    if not os.environ.get("TEST_REDIS"):
        os.environ["TEST_REDIS"] = servers.enter_context(local.Redis()).address
    if not (os.environ.get("TEST_KAFKA") or without_kafka(config)):
        os.environ["TEST_KAFKA"] = servers.enter_context(local.Kafka()).address
    assert [compiler.wait() for compiler in compilers] == [0] * len(compilers)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if needs_kafka(item):
            item.add_marker("kafka")
    rank = {folder: place for place, folder in enumerate(SLOWEST)}
    items.sort(key=lambda item: rank.get(item.path.parent.name, len(rank)))


def needs_kafka(item):
    """Whether it uses the `kafka` fixture, or it or one of its fixtures calls `local.Kafka`."""
    fixtures = [each[-1].func for each in item._fixtureinfo.name2fixturedefs.values()]
    names = [set(function.__code__.co_names) for function in [item.function, *fixtures]]
    return "kafka" in item.fixturenames or any({"local", "Kafka"} <= used for used in names)
