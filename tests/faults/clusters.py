"""The stage on three Kafka brokers with default settings, and on a Redis Cluster with a replica."""

import contextlib

import redis

from tests.faults.stage import PATIENCE, Stage
from tests.support import eventually
from upperhand import local


class RedisCluster:
    """Three primaries, so that two can vote. `holder` has all slots but two, and a `replica`."""

    def __init__(self):
        settings = {"cluster-enabled": "yes", "cluster-announce-ip": local.HOST}
        settings |= {"cluster-node-timeout": 2000, "repl-diskless-sync-delay": 0}
        self._nodes = [local.Redis(settings | {"cluster-port": local.free_port()}) for _ in "1234"]
        self.holder, self.replica, *self._voters = self._nodes
        self.url = self.holder.url

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            for node in self._nodes:
                stack.enter_context(node)
            ask(self.holder, "CLUSTER ADDSLOTSRANGE", 2, 16383)
            for slot, voter in enumerate(self._voters):
                ask(voter, "CLUSTER ADDSLOTS", slot)
            for node in self._nodes[1:]:
                bus = node.settings["cluster-port"]
                ask(self.holder, "CLUSTER MEET", local.HOST, node.port, bus)
            name = ask(self.holder, "CLUSTER MYID")
            eventually(lambda: name in str(ask(self.replica, "CLUSTER NODES")))
            ask(self.replica, "CLUSTER REPLICATE", name)
            self.wait_until_whole()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def wait_until_whole(self):
        eventually(lambda: ask(self.replica, "INFO").get("master_link_status") == "up", PATIENCE)
        for node in self._nodes:
            eventually(lambda: ask(node, "CLUSTER INFO")["cluster_state"] == "ok")  # noqa: B023


def ask(node, *command):
    with redis.Redis.from_url(node.url, decode_responses=True, protocol=2) as client:
        return client.execute_command(*command)


@contextlib.contextmanager
def cluster_stage(folder, **sizes):
    with local.KafkaCluster() as kafka, RedisCluster() as redis_cluster:
        stage = Stage(folder, kafka, redis_cluster, **sizes)
        stage.service.settings["kafka"]["brokers"] = kafka.address.split(",")
        stage.service.settings["redis"]["cluster"] = True
        stage.service.save()
        with stage:
            yield stage
