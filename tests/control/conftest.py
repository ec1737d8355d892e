import pytest

from tests.support.memory_kafka import MemoryKafka
from upperhand.config import make_config
from upperhand.control.follower import ControlFollower


@pytest.fixture
async def clients():
    memory = MemoryKafka(make_config({}))
    await memory.ensure_topics()
    return memory


@pytest.fixture
async def follower(clients):
    async with ControlFollower(clients) as follower:
        yield follower
