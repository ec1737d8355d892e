"""What the faults under load do not reach."""

import asyncio
import os
import signal
import time

from tests.faults.stage import Topics, own_redis
from tests.support import eventually
from upperhand.ledger.counters.mirror import Mirror
from upperhand.store.connection import Store
from upperhand.streaming.reader import Reader
from upperhand.streaming.topics import ensure_topics

BANNER = {"arms": ["a", "b", "c"], "count_on": "selection", "window": "1h"}


def go_back(service):
    service.redis.execute_command("DEBUG", "RELOAD", "NOSAVE")


def requests(ids):
    return [{"experiment": "banner", "id": n} for n in ids]


def test_imports_and_pauses_survive_an_older_snapshot(breakable, tmp_path):
    service = breakable({"banner": BANNER})
    worker = service.start()
    (history := tmp_path / "history.csv").write_text("arm,reward\na,1\na,0\nb,1\n")
    service.redis.save()
    service.command("import", "banner", history)
    service.command("arms", "pause", "banner", "a")
    service.select(requests(range(10)))
    before = service.status("banner")["arms"]

    go_back(service)

    eventually(lambda: worker.metric("upperhand_recoveries_total") and worker.is_ready())
    after = service.status("banner")["arms"]
    for key in "state", "selections", "imported_pulls", "imported_reward_sum":
        assert [after[arm][key] for arm in "abc"] == [before[arm][key] for arm in "abc"]


def test_http_selections_survive_a_snapshot_that_no_selector_saw_return(breakable):
    service = breakable({"banner": BANNER}, http={"deadline": "30s"})
    worker = service.start()
    service.redis.save()
    _, answers = worker.call("/v1/select", requests(range(50)))
    service.read("selections", 50)
    worker.stop()

    go_back(service)
    worker = service.start()

    assert service.total("banner", "selections") == 50
    assert worker.call("/v1/select", requests(range(50)))[1] == answers


def test_a_selector_with_no_partitions_serves_and_recovers(breakable):
    service = breakable({"banner": BANNER}, kafka={"partitions": 1}, http={"deadline": "30s"})
    workers = [service.start(wait=False) for _ in range(4)]
    eventually(lambda: all(worker.is_ready() for worker in workers), timeout=120)
    service.redis.save()
    for n, worker in enumerate(workers):
        assert "reason" not in worker.call("/v1/select", requests([n]))[1][0]

    go_back(service)

    for worker in workers:
        eventually(lambda: worker.metric("upperhand_recoveries_total") and worker.is_ready())  # noqa: B023
    service.select(requests(range(10, 20)))
    assert service.total("banner", "selections") == 14


async def every_partition_was_read(service):
    async with Store(service.config) as store:
        return (await Mirror.load(store)).closed_before > 0


def test_input_that_expired_unread_is_reported_with_its_size(make_service):
    service = make_service({"banner": BANNER}, kafka={"partitions": 1})
    worker = service.start()
    service.select(requests(range(5)))
    eventually(lambda: asyncio.run(every_partition_was_read(service)))
    worker.stop()
    service.send("requests", requests(range(5, 42)))
    service.send("rewards", requests(range(3)))
    for topic in "requests", "rewards":
        Topics(service).expire(topic)

    worker = service.start()
    service.select(requests(range(42, 45)))

    for topic, size in ("requests", 37), ("rewards", 3):
        name = service.topic(topic)
        eventually(lambda: worker.metric("upperhand_lost_offsets_total", topic=name) == size)  # noqa: B023
        assert f"{size} messages of {name}" in worker.log()
    assert service.total("banner", "selections") == 8


def test_a_topic_that_was_recreated_and_refilled_unseen_is_read_from_its_start(make_service):
    service = make_service({"banner": BANNER}, kafka={"partitions": 1})
    worker, topics = service.start(), Topics(service)
    service.select(requests(range(5)))
    eventually(lambda: topics.is_read("requests", "selector"))

    worker.process.send_signal(signal.SIGSTOP)
    time.sleep(1)  # for the fetch that is under way to end
    topics.recreate("requests", partitions=1)
    service.send("requests", requests(range(5, 25)), service.producer(acks="all"))
    worker.process.send_signal(signal.SIGCONT)

    eventually(lambda: service.total("banner", "selections") == 25)
    assert "was recreated" in worker.log()
    assert not worker.metric("upperhand_recoveries_total")


async def test_a_reader_closes_whenever_its_scan_ended(make_service):
    service = make_service({"banner": BANNER})
    await ensure_topics(config := service.config)
    service.send("rewards", requests(range(10)))

    async def scan_then_wait(turns):
        async with Reader(config) as reader:
            async for _ in reader.scan_topic(config.topics.rewards):
                await asyncio.sleep(0.002)
            for _ in range(turns):
                await asyncio.sleep(0)

    for turns in range(12):
        _, stuck = await asyncio.wait([asyncio.create_task(scan_then_wait(turns))], timeout=20)
        assert not stuck


def test_a_group_that_lost_its_offsets_skips_what_is_counted(make_service):
    service = make_service({"banner": BANNER}, kafka={"partitions": 1})
    worker = service.start()
    service.send("requests", requests(range(60_000)))
    eventually(lambda: service.total("banner", "selections") == 60_000)
    worker.stop()
    admin = Topics(service).admin
    admin.delete_consumer_groups([group := f"{service.prefix}.selector"])[group].result()
    service.send("requests", requests(["new"]))

    worker = service.start()

    eventually(lambda: service.total("banner", "selections") == 60_001)
    eventually(lambda: worker.metric("upperhand_requests_total") == 1)


def test_a_redis_that_would_evict_the_statistics_is_refused(breakable):
    service = breakable({"banner": BANNER})
    service.redis.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")

    done = service.command("run", check=False)

    assert done.returncode == 2
    assert "noeviction" in done.stderr


def test_a_demoted_primary_is_waited_for_on_new_connections(breakable):
    service = breakable({"banner": BANNER})
    worker = service.start()
    with own_redis() as primary:
        # It never answers, so the data stays as it is.
        os.kill(primary.pid, signal.SIGSTOP)
        service.redis.replicaof("127.0.0.1", primary.port)
        service.send("requests", requests(range(10)))
        eventually(lambda: "read only" in worker.log().replace("-", " "))
        before = service.redis.info("stats")["total_connections_received"]
        eventually(lambda: service.redis.info("stats")["total_connections_received"] > before + 5)
        service.redis.replicaof("NO", "ONE")

    eventually(lambda: service.total("banner", "selections") == 10)
