import os
import time

from tests.faults.relay import Relay
from tests.faults.stage import Stage, own_redis
from upperhand import local

CUTS = int(os.environ.get("TEST_CUTS", 40))


def test_nothing_is_lost_or_doubled_when_connections_keep_breaking(tmp_path):
    to_kafka, to_redis = Relay(), Relay()
    kafka = local.Kafka(listeners={"RELAY": "PLAINTEXT"})
    listeners = f"PLAINTEXT://{kafka.address},RELAY://{to_kafka.address}"
    kafka.settings["advertised.listeners"] = listeners

    def connections_cut(stage):
        with stage.under_load():
            for _ in range(CUTS):
                time.sleep(stage.random.random() * stage.random.choice([0.02, 0.2, 1]))
                stage.random.choice([to_kafka, to_redis]).cut()
        stage.wait_until_ready()

    with (
        kafka,
        own_redis() as redis,
        to_kafka.leading_to(kafka.addresses["RELAY"]),
        to_redis.leading_to(redis.address),
    ):
        stage = Stage(tmp_path, kafka, redis, window=1, rate=300, kills=0, outage=0)
        stage.service.settings["kafka"]["brokers"] = [to_kafka.address]
        stage.service.settings["redis"]["url"] = f"redis://{to_redis.address}/0"
        with stage:
            row = stage.run(connections_cut)

    assert min(row.events, to_kafka.resets, to_redis.resets) > 0
    assert not row.errors, stage.logs()
    assert not row.tracebacks, stage.logs()
