"""The whole service, on servers that are locked down as a platform team would have them."""

from tests.managed.operator import Operator
from tests.managed.redis_deployments import PASSWORD
from tests.support import Service, eventually

RATINGS = {"reward_type": "rating", "min": 1, "max": 5}
EXPERIMENTS = {
    "banner": {"arms": ["a", "b"], "count_on": "selection", "window": "4s"},
    "films": {**RATINGS, "count_on": "impression", "retrain_every": "2s"},
}


def click_through(service, ids):
    decisions = [{"experiment": "banner", "id": number} for number in ids]
    service.send("requests", decisions)
    service.send("rewards", decisions)
    assert all(selection["arm"] for selection in service.read("selections", ids.stop))
    eventually(lambda: service.total("banner", "reward_sum") == ids.stop)


def live_a_whole_life(service):
    """Selects, counts, closes, imports, trains, serves the model, and rebuilds Redis."""
    worker = service.start(role=None)
    click_through(service, range(20))
    assert [outcome["reward"] for outcome in service.read("outcomes", 20)] == [1] * 20

    cells = [divmod(cell * 7 % 1200, 20) for cell in range(1200)]
    rows = [f"{user},{film},{5 if user % 2 == film % 2 else 1}\n" for user, film in cells]
    ratings = service.folder / "ratings.csv"
    ratings.write_text("".join(["user,arm,reward\n", *rows]))
    service.command("import", "films", ratings)
    eventually(lambda: worker.metric("upperhand_serving_model", experiment="films"), timeout=200)
    assert worker.metric("upperhand_redis_memory_bytes") > 0

    service.command("rebuild")
    click_through(service, range(20, 40))
    assert PASSWORD not in worker.log()


def test_it_runs_with_the_least_rights_on_topics_made_beforehand_and_valkey(
    broker, ways, managed_redis, tmp_path, prefix
):
    redis, _ = managed_redis("valkey")
    servers = tmp_path, broker.address, redis["url"]
    Service(*servers, EXPERIMENTS, prefix=prefix).create_topics()
    operator = Operator(broker.address)
    operator.allow("topic", f"{prefix}.", ["read", "write"])
    operator.allow("group", f"{prefix}.", ["read"])
    kafka = ways["PLAIN"] | {"sasl_username": "limited"}
    settings = {"prefix": prefix, "kafka": kafka, "redis": redis, "log": {"level": "debug"}}
    with Service(*servers, EXPERIMENTS, **settings) as service:
        live_a_whole_life(service)


def test_it_runs_with_client_certificates_on_redis_cluster(broker, ways, managed_redis, tmp_path):
    redis, _ = managed_redis("cluster")
    settings = {"kafka": ways["client certificate"], "redis": redis}
    with Service(tmp_path, broker.address, redis["url"], EXPERIMENTS, **settings) as service:
        live_a_whole_life(service)


def test_counting_goes_on_through_a_sentinel_failover(broker, ways, managed_redis, tmp_path):
    redis, (primary, _, watcher) = managed_redis("sentinel")
    settings = {"kafka": ways["SCRAM-SHA-512"], "redis": redis}
    with Service(tmp_path, broker.address, redis["url"], EXPERIMENTS, **settings) as service:
        service.start()
        click_through(service, range(20))
        primary.kill()
        eventually(lambda: "+switch-master" in watcher.log(), timeout=120)
        click_through(service, range(20, 40))
        assert service.total("banner", "pulls") == 40


def test_an_account_that_may_not_create_a_missing_topic_gets_one_line(
    broker, ways, redis_server, tmp_path
):
    kafka = ways["PLAIN"] | {"sasl_username": "limited"}
    with Service(tmp_path, broker.address, redis_server.url, EXPERIMENTS, kafka=kafka) as service:
        worker = service.start(wait=False)
        assert worker.process.wait(120) == 1
        [line] = worker.log().splitlines()
        assert f"cannot create the topic {service.prefix}." in line


def test_an_account_that_may_not_join_the_group_says_so_and_resumes_once_it_may(
    broker, ways, redis_server, tmp_path, prefix
):
    servers, operator = (tmp_path, broker.address, redis_server.url), Operator(broker.address)
    Service(*servers, EXPERIMENTS, prefix=prefix).create_topics()
    operator.allow("topic", f"{prefix}.", ["read", "write"])
    kafka = ways["PLAIN"] | {"sasl_username": "limited"}
    with Service(*servers, EXPERIMENTS, prefix=prefix, kafka=kafka) as service:
        worker = service.start(wait=False)
        eventually(lambda: "GroupAuthorizationFailed" in worker.log(), timeout=120)
        operator.allow("group", f"{prefix}.", ["read"])
        eventually(worker.is_ready)
        assert service.select([{"experiment": "banner", "id": 1}])[0]["arm"]
        assert "clock: within a second" in service.command("doctor", check=False).stdout
