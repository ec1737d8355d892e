import contextlib

import pytest

from tests.trainer.memory import memory_trainer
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


@pytest.fixture
async def trainer(prefix, redis_server):
    """In this process and with no Kafka, for the experiment `films` and a retention of 10 days."""
    async with memory_trainer(
        prefix, redis_server.url, {"films": RATINGS}, retention="10d"
    ) as made:
        yield made
