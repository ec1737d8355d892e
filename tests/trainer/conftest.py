import contextlib

import pytest

from tests.trainer.rig import RATINGS, Rig
from upperhand.streaming.topics import ensure_topics


@pytest.fixture
def rig_for(tmp_path, kafka, redis_server):
    """By default for one experiment, `films`. Its trainers stop when the test ends."""
    with contextlib.ExitStack() as rigs:

        async def make(experiments=None, broker=kafka, **settings):
            experiments = experiments or {"films": RATINGS}
            rig = Rig(tmp_path, broker.address, redis_server.url, experiments, **settings)
            await ensure_topics(rig.config)
            return rigs.enter_context(rig)

        yield make
