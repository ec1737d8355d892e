from types import SimpleNamespace

import pytest

from upperhand.selector.watermarks import Watermarks
from upperhand.streaming.runs import Partition, Run

CREATE_TIME, LOG_APPEND_TIME = 0, 1
PARTITION, HOUR = Partition("rewards", 0), 3_600_000


async def ends_at(offset):
    return {PARTITION: offset}


def idle_at(offset):
    return Run(offset, offset, [])


@pytest.mark.parametrize(("kind", "vouches"), [(LOG_APPEND_TIME, True), (CREATE_TIME, False)])
async def test_only_the_brokers_timestamps_let_closing_follow_a_backlog(kind, vouches):
    watermarks = Watermarks()
    watermarks.passed(PARTITION, idle_at(49))
    await watermarks.note(9 * HOUR, ends_at(100))
    record = SimpleNamespace(timestamp=HOUR, timestamp_type=kind)

    halfway = watermarks.passed(PARTITION, Run(49, 50, [record]))

    assert (HOUR - 60_000 < (halfway or 0) < HOUR) == vouches
    assert watermarks.passed(PARTITION, Run(50, 100, [record])) == 9 * HOUR


@pytest.mark.parametrize("earlier", [[], [0], [5000]], ids=["new", "returning", "reading"])
async def test_a_position_in_a_deleted_topic_vouches_for_nothing(earlier):
    watermarks = Watermarks()
    for offset in earlier:
        watermarks.passed(PARTITION, idle_at(offset))
    await watermarks.note(HOUR, ends_at(7))

    assert watermarks.passed(PARTITION, idle_at(5000)) is None

    assert watermarks.passed(PARTITION, idle_at(0)) is None
    await watermarks.note(2 * HOUR, ends_at(7))
    assert watermarks.passed(PARTITION, Run(0, 7, [])) == 2 * HOUR
