"""The broker, the monotonic clock and the wall clock are three numbers that each test moves."""

from types import SimpleNamespace

import pytest

from tests.support.memory_kafka import MemoryKafka
from upperhand.config import make_config
from upperhand.runtime.errors import Unreachable
from upperhand.streaming.broker_clock import BrokerClock

NOW, HOUR = 1_700_000_000_000, 3_600_000


class World(SimpleNamespace):
    """Three clocks, and a Kafka that goes by the first."""

    def passes(self, milliseconds):
        self.broker += milliseconds
        self.monotonic += milliseconds
        self.wall += milliseconds

    def clock(self):
        return BrokerClock(self.kafka, monotonic=lambda: self.monotonic, wall=lambda: self.wall)

    def probes(self):
        return len(self.kafka.records(self.kafka.config.topics.models))


@pytest.fixture
async def world():
    world = World(broker=NOW, monotonic=5, wall=NOW)
    world.kafka = MemoryKafka(make_config({}), lambda: world.broker)
    await world.kafka.ensure_topics()
    return world


async def test_a_wrong_wall_clock_is_logged_once_and_never_followed(world, caplog):
    async with world.clock() as clock:
        world.wall += HOUR
        for step in range(1, 61):
            world.passes(500)
            assert clock() == NOW + 500 * step
            await clock.sync()

    assert [record.getMessage() for record in caplog.records] == [
        "this machine's clock is 3,600.0 s ahead of the broker's; the service goes by the broker's"
    ]


async def test_it_probes_only_after_ten_seconds(world):
    async with world.clock() as clock:
        for _ in range(44):
            world.passes(500)
            await clock.sync()

    assert world.probes() == 3


async def test_a_small_correction_holds_it_still_and_a_large_one_wins(world):
    async with world.clock() as clock:
        world.passes(11_000)
        world.broker -= 300
        await clock.sync()
        world.passes(200)
        assert clock() == NOW + 11_000
        world.passes(200)
        assert clock() == world.broker

        world.passes(11_000)
        world.broker -= HOUR
        await clock.sync()
        assert clock() == world.broker


@pytest.mark.parametrize(
    ("monotonic", "wall", "broker"), [(HOUR, HOUR, 0), (-HOUR, -HOUR, 0), (0, HOUR, HOUR)]
)
async def test_a_jump_or_a_suspension_is_corrected_at_the_next_sync(world, monotonic, wall, broker):
    async with world.clock() as clock:
        world.monotonic += monotonic
        world.wall += wall
        world.broker += broker

        await clock.sync()

        assert clock() == world.broker


async def test_a_slow_answer_does_not_set_it_back(world):
    async with world.clock() as clock:
        append = world.kafka.append

        def append_and_linger(*args, **kwargs):
            record = append(*args, **kwargs)
            world.passes(20_000)
            return record

        world.kafka.append = append_and_linger
        world.passes(11_000)
        await clock.sync()

        assert clock() == world.broker == NOW + 31_000


async def test_it_goes_on_while_kafka_is_away(world):
    async with world.clock() as clock:
        world.kafka.away = True
        world.passes(60_000)

        with pytest.raises(Unreachable):
            await clock.sync()
        assert clock() == world.broker


async def test_without_the_brokers_stamps_it_keeps_the_local_time_of_its_start(world):
    world.kafka.create(world.kafka.config.topics.models)
    world.wall += 5000
    async with world.clock() as clock:
        world.passes(11_000)
        world.wall += HOUR
        await clock.sync()

        assert clock() == NOW + 16_000
