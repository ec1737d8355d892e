"""The whole service, on servers that are locked down as a platform team would have them."""

import pytest

from tests.managed.operator import Operator
from tests.managed.redis_deployments import PASSWORD
from tests.support import Service, eventually

BANNER = {"banner": {"arms": ["a", "b"], "count_on": "selection", "window": "4s"}}


def click_through(service, ids):
    decisions = [{"experiment": "banner", "id": number} for number in ids]
    service.send("requests", decisions)
    service.send("rewards", decisions)
    assert all(selection["arm"] for selection in service.read("selections", ids.stop))
    eventually(lambda: service.total("banner", "reward_sum") == ids.stop)


def test_both_roles_run_on_topics_made_beforehand_with_the_least_rights(
    broker, ways, managed_redis, tmp_path, prefix
):
    redis, _ = managed_redis("account")
    Service(tmp_path, broker.address, redis["url"], BANNER, prefix=prefix).create_topics()
    settings = {"kafka": ways["PLAIN"] | {"sasl_username": "limited"}, "redis": redis}
    settings |= {"prefix": prefix, "log": {"level": "debug"}}
    operator = Operator(broker.address)
    operator.allow("topic", f"{prefix}.", ["read", "write"])
    operator.allow("group", f"{prefix}.", ["read"])
    with Service(tmp_path, broker.address, redis["url"], BANNER, **settings) as service:
        worker = service.start(role=None)
        click_through(service, range(20))
        service.read("outcomes", 20)
        eventually(lambda: trainer_has(worker, 20))
        assert PASSWORD not in worker.log()


def trainer_has(worker, outcomes):
    try:
        return worker.metric("upperhand_logged_outcomes_total", trainer=True) == outcomes
    except OSError:
        return False


def test_an_account_that_may_not_create_a_missing_topic_gets_one_line(
    broker, ways, redis_server, tmp_path
):
    kafka = ways["PLAIN"] | {"sasl_username": "limited"}
    with Service(tmp_path, broker.address, redis_server.url, BANNER, kafka=kafka) as service:
        worker = service.start(wait=False)
        assert worker.process.wait(120) == 1
        [line] = worker.log().splitlines()
        assert f"cannot create the topic {service.prefix}." in line


@pytest.mark.parametrize(
    ("way", "kind"), [("client certificate", "cluster"), ("SCRAM-SHA-512", "valkey")]
)
def test_decisions_are_made_counted_and_closed_with(
    way, kind, broker, ways, managed_redis, tmp_path
):
    redis, _ = managed_redis(kind)
    settings = {"kafka": ways[way], "redis": redis}
    with Service(tmp_path, broker.address, redis["url"], BANNER, **settings) as service:
        worker = service.start(role=None)
        click_through(service, range(20))
        assert [outcome["reward"] for outcome in service.read("outcomes", 20)] == [1] * 20
        eventually(lambda: trainer_has(worker, 20))
        assert worker.metric("upperhand_redis_memory_bytes") > 0


def test_counting_goes_on_through_a_sentinel_failover(broker, managed_redis, tmp_path):
    redis, (primary, _, watcher) = managed_redis("sentinel")
    with Service(tmp_path, broker.address, redis["url"], BANNER, redis=redis) as service:
        service.start()
        click_through(service, range(20))
        primary.kill()
        eventually(lambda: "+switch-master" in watcher.log(), timeout=120)
        click_through(service, range(20, 40))
        assert service.total("banner", "pulls") == 40
