from tests.faults.stage import Stage


def input_is_read_again(stage):
    with stage.under_load():
        pass
    stage.settle(patience=0)
    for worker in stage.running("selector"):
        stage.stop(worker)
    group = f"{stage.service.prefix}.selector"
    stage.topics.admin.delete_consumer_groups([group])[group].result()
    stage.fill()
    with stage.under_load():
        pass


def test_the_audit_finds_doubles_when_the_fence_is_off(kafka, redis_server, tmp_path):
    sizes = {"window": 1, "rate": 300, "kills": 0, "outage": 0}
    with Stage(tmp_path, kafka, redis_server, defect="no_fence", **sizes) as stage:
        row = stage.run(input_is_read_again, patience=0)

    assert row.errors["doubled", "sales selections"] > 0
    assert row.errors["doubled", "selections that differ"] > 0
