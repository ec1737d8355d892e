from tests.faults import faults
from tests.faults.stage import Stage


def test_the_audit_finds_doubles_when_the_fence_is_off(kafka, redis_server, tmp_path):
    sizes = {"window": 1, "rate": 300, "kills": 0, "outage": 0}
    with Stage(tmp_path, kafka, redis_server, defect="no_fence", **sizes) as stage:
        row = stage.run(faults.down_for_several_windows, patience=0)

    assert row.errors["doubled", "sales reward_sum"] > 0
    assert row.errors["doubled", "selections that differ"] > 0
