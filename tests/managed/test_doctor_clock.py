import asyncio

import pytest

from tests.support.memory_kafka import MemoryKafka
from upperhand.config import make_config
from upperhand.doctor.clock import check_clock

NOW, HOUR = 1_700_000_000_000, 3_600_000


@pytest.mark.parametrize(
    ("skew", "selector_runs", "level", "words"),
    [
        (0, True, "ok", "within a second"),
        (HOUR, True, "warning", "3,600.0 s ahead of the broker's"),
        (-5000, True, "warning", "5.0 s behind the broker's"),
        (-HOUR, False, "warning", "3,540.0 s behind the broker's"),
        (HOUR, False, "ok", "not compared"),
    ],
)
async def test_skew_is_found_from_what_others_write(skew, selector_runs, level, words):
    memory = MemoryKafka(config := make_config({}), lambda: NOW)
    await memory.ensure_topics()
    memory.append(config.topics.models, b"", timestamp=NOW - 60_000)
    if selector_runs:
        asyncio.get_running_loop().call_later(0.02, memory.append, config.topics.models, b"")

    finding = await check_clock(memory, selector_runs, lambda: NOW + skew)

    assert finding.level == level and words in finding.text
    assert len(memory.records(config.topics.models)) == 1 + selector_runs
