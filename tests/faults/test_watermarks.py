from types import SimpleNamespace

import pytest

from upperhand.selector.watermarks import Watermarks
from upperhand.streaming.runs import Partition, Run

CREATE_TIME, LOG_APPEND_TIME = 0, 1
PARTITION, HOUR = Partition("rewards", 0), 3_600_000


@pytest.mark.parametrize(("kind", "vouches"), [(LOG_APPEND_TIME, True), (CREATE_TIME, False)])
def test_only_the_brokers_timestamps_let_closing_follow_a_backlog(kind, vouches):
    watermarks = Watermarks()
    watermarks.note(9 * HOUR, {PARTITION: 100})
    record = SimpleNamespace(timestamp=HOUR, timestamp_type=kind)

    halfway = watermarks.passed(PARTITION, Run(49, 50, [record]))

    assert (HOUR - 60_000 < (halfway or 0) < HOUR) == vouches
    assert watermarks.passed(PARTITION, Run(99, 100, [record])) == 9 * HOUR
