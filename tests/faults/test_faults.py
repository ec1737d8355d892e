"""The short form: every fault once, one after another on the same running service."""

import pytest

from tests.faults import faults
from tests.faults.stage import Stage, own_redis
from upperhand import local

SIZES = {"window": 1, "rate": 300, "kills": 1, "outage": 2}


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with (
        local.Kafka() as kafka,
        own_redis() as redis_server,
        Stage(tmp_path_factory.mktemp("faults"), kafka, redis_server, **SIZES) as stage,
    ):
        yield stage


@pytest.mark.parametrize("fault", faults.ALL, ids=lambda fault: fault.__name__)
def test_nothing_is_lost_or_doubled(stage, fault):
    row = stage.run(fault)

    assert row.events > 0
    assert not row.errors, stage.logs()
    assert not row.tracebacks, stage.logs()
