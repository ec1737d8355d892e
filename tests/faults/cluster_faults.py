"""The faults of clusters. Each takes the stage of `clusters.py`, and leaves it whole."""

import contextlib
import os
import signal
import time

from tests.faults.clusters import ask
from tests.faults.stage import PATIENCE
from tests.support import eventually


def partitions(stage, topic):
    name = stage.service.topic(topic)
    return stage.topics.admin.list_topics(name, timeout=30).topics[name].partitions


def leader(stage, topic):
    return stage.kafka.nodes[partitions(stage, topic)[0].leader]


def wait_until_in_sync(stage):
    for topic in stage.service.config.topics:
        eventually(
            lambda: all(len(p.isrs) == 3 for p in partitions(stage, topic).values()),  # noqa: B023
            PATIENCE,
        )


@contextlib.contextmanager
def frozen(server):
    os.kill(server.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(server.pid, signal.SIGCONT)


def leader_of_control_frozen(stage):
    """Three brokers: the leader of `control` frozen, while a selector and a trainer start"""
    with stage.under_load():
        with frozen(leader(stage, "control")):
            started = time.monotonic()
            new = [stage.start(role) for role in ("selector", "trainer")]
            stage.wait_until_ready()
            stage.starts.append(time.monotonic() - started)
            stage.catch_up()
        for worker in new:
            stage.stop(worker)
        wait_until_in_sync(stage)


def leaders_change(stage):
    """Three brokers: the leader of `requests` killed; then that of `selections` shut down"""
    with stage.under_load():
        for topic, ending in (("requests", "kill"), ("selections", "stop"))[: stage.kills]:
            getattr(broker := leader(stage, topic), ending)()
            stage.catch_up()
            broker.start()
            wait_until_in_sync(stage)
    stage.wait_until_ready()


def redis_cluster_fails_over(stage):
    """Redis Cluster: the primary killed, and a replica that is behind takes over"""
    cluster = stage.redis_server
    with stage.under_load():
        with frozen(cluster.replica):
            ask(cluster.holder, "CLIENT KILL TYPE replica")
            time.sleep(0.5)
            cluster.holder.kill()
        eventually(lambda: ask(cluster.replica, "INFO")["role"] == "master", PATIENCE)
        stage.catch_up()
        stage.wait_until_ready()
        cluster.holder, cluster.replica = cluster.replica, cluster.holder
        cluster.replica.start()
        cluster.wait_until_whole()


ALL = redis_cluster_fails_over, leader_of_control_frozen, leaders_change
