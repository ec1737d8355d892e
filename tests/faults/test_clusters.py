"""The short form of the clusters' faults, one after another on the same running service."""

import pytest

from tests.faults import cluster_faults
from tests.faults.clusters import cluster_stage
from tests.managed.operator import Operator
from tests.support import eventually
from upperhand.doctor import examine
from upperhand.streaming.topics import ensure_topics

pytestmark = pytest.mark.kafka

SIZES = {"window": 1, "rate": 200, "kills": 1, "outage": 2}


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with cluster_stage(tmp_path_factory.mktemp("clusters"), **SIZES) as stage:
        yield stage


async def test_our_topics_are_replicated_and_made_safe_whatever_the_defaults(stage):
    config, operator = stage.service.config, Operator(stage.kafka.address)
    safe = {"min.insync.replicas": "2", "unclean.leader.election.enable": "false"}
    for topic in config.topics:
        assert {len(p.replicas) for p in cluster_faults.partitions(stage, topic).values()} == {3}
        assert safe.items() <= operator.settings(topic).items()

    unsafe = {"min.insync.replicas": "1", "unclean.leader.election.enable": "true"}
    operator.set(rewards := config.topics.rewards, unsafe)
    problems = [f async for f in examine(config) if f.level == "problem"]
    assert [finding.subject for finding in problems] == [rewards, rewards]
    assert {finding.remedy.split()[-1] for finding in problems} == set(map("=".join, safe.items()))

    await ensure_topics(config)
    eventually(lambda: safe.items() <= operator.settings(rewards).items())


@pytest.mark.parametrize("fault", cluster_faults.ALL, ids=lambda fault: fault.__name__)
def test_nothing_is_lost_or_doubled(stage, fault):
    row = stage.run(fault)

    assert row.events > 0
    assert not row.errors, stage.logs()
    assert not row.tracebacks, stage.logs()
