"""The faults. Each takes the stage, and leaves it with two selectors and two trainers running."""

import os
import shutil
import signal
import time

from confluent_kafka.admin import NewPartitions

from tests.faults.stage import PATIENCE, start_broken
from tests.support import eventually

INPUTS = "requests", "impressions", "rewards"


def killed_at_random(stage):
    """kill -9 of a selector, and every other time of a trainer too"""
    with stage.under_load():
        for turn in range(stage.kills):
            for role in ("selector", "trainer")[: 2 - turn % 2]:
                stage.random.choice(stage.running(role)).kill()
                stage.start(role)
            stage.catch_up()
            time.sleep(stage.random.random())
    stage.wait_until_ready()


def killed_before_publishing(stage):
    """kill -9 between Redis and Kafka, with selections and with outcomes"""
    with stage.under_load():
        stage.stop(stage.running("selector")[0])  # so that a doomed one is given requests
        doomed = [start_broken(stage.service, f"dies_after_{step}") for step in ("settle", "close")]
        for worker in doomed:
            assert worker.process.wait(PATIENCE) == -signal.SIGKILL
        stage.fill()


def killed_before_settling(stage):
    """kill -9 between append and settle"""
    with stage.under_load():
        stage.stop(stage.running("selector")[0])
        for _ in range(max(stage.kills // 15, 1)):
            doomed = start_broken(stage.service, "dies_after_append")
            assert doomed.process.wait(PATIENCE) == -signal.SIGKILL
            stage.catch_up()
        stage.fill()


def frozen_replaced_and_woken(stage):
    """A selector and a trainer frozen, replaced and woken"""
    with stage.under_load():
        frozen = [stage.running(role)[0] for role in ("selector", "trainer")]
        for worker in frozen:
            worker.process.send_signal(signal.SIGSTOP)
        replacements = [stage.start(worker.role) for worker in frozen]
        stage.catch_up()
        for worker in frozen:
            worker.process.send_signal(signal.SIGCONT)
        time.sleep(stage.window)
        stage.catch_up()
        stage.wait_until_ready()
        for worker in replacements:
            stage.stop(worker)


def members_join_and_leave(stage):
    """Members join, and leave on SIGTERM"""
    with stage.under_load():
        for _ in range(max(stage.kills // 10, 1)):
            for role in "selector", "trainer":
                stage.start(role)
            stage.wait_until_ready()
            stage.catch_up()
            for role in "selector", "trainer":
                stage.stop(stage.running(role)[0])
            stage.catch_up()


def clock_steps(stage):
    """A selector's clock steps an hour ahead, and back"""
    with stage.under_load():
        stage.stop(stage.running("selector")[0])
        worker = start_broken(stage.service, "clock_steps")
        stage.wait_until_ready()
        for _ in range(2):
            worker.process.send_signal(signal.SIGUSR1)
            time.sleep(2 * stage.window)
    assert "ahead of the broker's" in worker.log()


def kafka_away(stage):
    """Kafka killed, and away"""
    with stage.said_once("waiting for Kafka", stage.running()), stage.under_load():
        stage.kafka.kill()
        time.sleep(stage.outage)
        stage.kafka.start()
        stage.wait_until_ready()


def redis_away(stage):
    """Redis shut down, and away"""
    with stage.said_once("waiting for Redis", stage.running("selector")), stage.under_load():
        stage.redis.shutdown(save=True)
        stage.redis_server.stop()
        time.sleep(stage.outage)
        stage.redis_server.start()
    assert stage.traffic.unavailable > 0


def servers_frozen(stage):
    """Kafka and then Redis frozen, with their connections open"""
    with stage.under_load():
        for server, share in (stage.kafka, 2 / 3), (stage.redis_server, 1 / 3):
            os.kill(server.pid, signal.SIGSTOP)
            time.sleep(share * stage.outage)
            os.kill(server.pid, signal.SIGCONT)
            stage.catch_up()
    stage.wait_until_ready()


def redis_full_and_scripts_flushed(stage):
    """Redis full; its script cache flushed"""
    with stage.said_once("maxmemory", stage.running("selector")), stage.under_load():
        stage.redis.script_flush()
        stage.catch_up()
        stage.redis.config_set("maxmemory", 1)
        for worker in stage.running("selector"):
            eventually(lambda: not worker.is_ready())  # noqa: B023
        time.sleep(stage.window)
        stage.redis.script_flush()
        stage.redis.config_set("maxmemory", 0)


def redis_goes_back(stage):
    """Redis goes back by a moment, then by two windows"""
    with stage.under_load():
        for lost in 0.1, 2 * stage.window:
            stage.redis.save()
            time.sleep(lost)
            stage.redis.execute_command("DEBUG", "RELOAD", "NOSAVE")
            time.sleep(1)
            stage.wait_until_ready()
            stage.catch_up()
    for worker in stage.running("selector"):
        assert "gone back" in worker.log()


def redis_goes_back_unseen(stage):
    """Redis goes back while no selector runs"""
    with stage.under_load():
        stage.redis.save()
        time.sleep(stage.window)
        for worker in stage.running("selector"):
            stage.stop(worker)
        stage.redis_server.kill()
        stage.redis_server.start()
        stage.fill()


def redis_wiped(stage):
    """Redis wiped, then `upperhand rebuild`"""
    selectors = stage.running("selector")
    with stage.said_once("run `upperhand rebuild`", selectors), stage.under_load():
        told = [worker.log().count("upperhand rebuild") for worker in selectors]
        stage.redis.flushall()
        for worker, count in zip(selectors, told, strict=True):
            eventually(lambda: worker.log().count("upperhand rebuild") > count)  # noqa: B023
        stage.service.command("rebuild")


def rebuilt_while_intact(stage):
    """`upperhand rebuild` on an intact Redis"""
    with stage.under_load():
        stage.service.command("rebuild")


def down_for_several_windows(stage):
    """Down for three windows; data_dir and the groups' offsets deleted"""
    with stage.under_load():
        for worker in stage.running():
            stage.stop(worker)
        shutil.rmtree(stage.service.config.data_dir)
        groups = [f"{stage.service.prefix}.{role}" for role in ("selector", "trainer")]
        for deleted in stage.topics.admin.delete_consumer_groups(groups).values():
            deleted.result()
        time.sleep(3 * stage.window)
        stage.fill()


def data_dir_deleted_and_partitions_added(stage):
    """data_dir deleted in use; input topics given more partitions"""
    with stage.under_load():
        shutil.rmtree(stage.service.config.data_dir, ignore_errors=True)
        more = [
            NewPartitions(stage.service.topic(name), len(stage.topics.offsets(name)) + 1)
            for name in INPUTS
        ]
        for added in stage.topics.admin.create_partitions(more).values():
            added.result()
        time.sleep(stage.window)


def topics_recreated(stage):
    """Input topics deleted and made again"""
    stage.topics.recreate(*INPUTS, partitions=2)
    with stage.under_load():
        pass
    assert "was recreated" in stage.logs()


def outcomes_expired(stage):
    """The outcomes topic expires, leaving the trainers' table as the only log"""
    with stage.under_load():
        pass
    stage.settle()
    eventually(lambda: stage.topics.is_read("outcomes", "trainer"), PATIENCE)
    stage.topics.expire("outcomes")


CRASHES = (
    killed_at_random,
    killed_before_publishing,
    killed_before_settling,
    frozen_replaced_and_woken,
    members_join_and_leave,
)
ALL = (
    redis_away,
    redis_full_and_scripts_flushed,
    redis_goes_back,
    redis_goes_back_unseen,
    redis_wiped,
    rebuilt_while_intact,
    clock_steps,
    kafka_away,
    servers_frozen,
    down_for_several_windows,
    data_dir_deleted_and_partitions_added,
    topics_recreated,
    *reversed(CRASHES),
    outcomes_expired,
)
