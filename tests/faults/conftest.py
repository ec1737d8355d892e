import contextlib

import pytest
import redis

from tests.faults.stage import own_redis
from tests.support import Service


@pytest.fixture
def breakable(kafka, tmp_path):
    """Call it as `make_service`. The service has a Redis of its own, and a client as `redis`."""
    with own_redis() as server, contextlib.ExitStack() as stack:

        def make(experiments, **settings):
            service = Service(tmp_path, kafka.address, server.url, experiments, **settings)
            service.redis = stack.enter_context(redis.Redis.from_url(server.url))
            return stack.enter_context(service)

        yield make
