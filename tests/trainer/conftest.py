import contextlib

import pytest

from tests.trainer.rig import RATINGS, Rig
from upperhand.streaming.topics import ensure_topics


@pytest.fixture
def make_rig(tmp_path, kafka, redis_server, prefix):
    async def make(experiments=None, top="", broker=kafka):
        experiments = experiments or {"films": RATINGS}
        rig = Rig(tmp_path, broker.address, redis_server.url, prefix, experiments, top)
        await ensure_topics(rig.config)
        return rig

    return make


@pytest.fixture
def start():
    """Starts a server for the length of the test. Its log is shown if the test fails."""
    with contextlib.ExitStack() as stack:

        def start(server):
            stack.enter_context(server)
            stack.callback(lambda: print(server.log()[-6000:]))
            return server

        yield start
