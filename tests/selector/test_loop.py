import itertools
from datetime import datetime

from tests.support import eventually
from upperhand.runtime import limits

BANNER = {"arms": ["a", "b", "c"], "count_on": "impression", "window": "3s"}


def test_a_request_becomes_a_selection_a_pull_and_an_outcome(make_service):
    service = make_service({"banner": BANNER})
    worker = service.start()

    [selection] = service.select([{"experiment": "banner", "id": 1, "user": 42}])
    service.send("impressions", [{"experiment": "banner", "id": "1"}])
    service.send("rewards", [{"experiment": "banner", "id": "1"}])

    assert selection["arm"] in BANNER["arms"]
    assert (selection["id"], selection["user"], selection["policy"]) == ("1", "42", "ucb")
    assert datetime.fromisoformat(selection["time"]).utcoffset().total_seconds() == 0
    assert service.read("outcomes", 1) == [selection | {"reward": 1}]
    status = eventually(lambda: (s := service.status("banner"))["open"] == 0 and s)
    arm = status["arms"][selection["arm"]]
    assert (arm["selections"], arm["pulls"], arm["observed"], arm["reward_sum"]) == (1, 1, 1, 1)
    assert (status["outcomes"], status["unmatched"]) == (1, 0)
    assert worker.stop() == 0
    assert len(worker.log().splitlines()) == 1


def test_any_compression_key_and_transaction_works_and_aborted_records_do_not_count(make_service):
    service = make_service({"banner": BANNER | {"window": "1s"}})
    service.create_topics()
    codecs = ["none", "gzip", "snappy", "lz4", "zstd"]
    for codec in codecs:
        requests = [{"experiment": "banner", "id": f"{codec}{n}"} for n in range(20)]
        producer = service.producer(**{"compression.type": codec})
        service.send("requests", requests, producer, key=codec, headers=[("trace", codec)])
    producer = service.producer(**{"transactional.id": service.prefix})
    producer.init_transactions(60)
    for id_, end in ("dropped", producer.abort_transaction), ("kept", producer.commit_transaction):
        producer.begin_transaction()
        service.send("impressions", [{"experiment": "banner", "id": id_, "arm": "a"}], producer)
        end(60)

    service.start()

    for record in service.records("selections", 100):
        codec = record.key()
        assert b'"id":"' + codec in record.value()
        assert record.headers() == [("trace", codec)]
    assert [outcome["id"] for outcome in service.read("outcomes", 1)] == ["kept"]
    eventually(lambda: service.status("banner")["open"] == 0)
    assert service.total("banner", "selections") == 100
    assert service.total("banner", "pulls") == 1


def test_prometheus_sees_the_funnel_and_the_arms(make_service, prometheus):
    service = make_service({"banner": BANNER | {"arms": ['a"\\\n', "b"], "window": "1m"}})
    server = prometheus(service.start().address)
    service.select([{"experiment": "banner", "id": n, "exclude": ["b"]} for n in range(10)])
    service.send("impressions", [{"experiment": "banner", "id": n} for n in range(6)])
    service.send("rewards", [{"experiment": "banner", "id": 0}, {"experiment": "typo", "id": 0}])

    expected = {
        "sum(upperhand_requests_total)": 10,
        "sum(upperhand_selections_total)": 10,
        r'upperhand_pulls_total{arm="a\"\\\n"}': 6,
        "sum(upperhand_rewards_total)": 1,
        'upperhand_rejected_total{cause="unknown_experiment"}': 1,
        "upperhand_open_decisions": 10,
        "sum(upperhand_lag_messages)": 0,
        "upperhand_selection_latency_seconds_count > bool 0": 1,
    }
    for query, value in expected.items():
        eventually(lambda: [found for _, found in server.query(query)] == [value])  # noqa: B023


def test_arm_changes_reach_every_selector_and_outlast_them(make_service):
    service = make_service({"banner": BANNER | {"policy": "even"}})
    workers, ids = [service.start(), service.start()], itertools.count()

    def offered(worker):
        requests = [{"experiment": "banner", "id": next(ids)} for _ in range(200)]
        return {selection["arm"] for selection in worker.call("/v1/select", requests)[1]}

    service.command("arms", "add", "banner", "d")
    service.command("arms", "pause", "banner", "a")
    assert [offered(worker) - {"b", "c"} for worker in workers] == [{"d"}, {"d"}]
    assert service.status("banner")["arms"]["a"]["state"] == "paused"

    for worker in workers:
        worker.stop()
    counted = service.status("banner")["arms"]["b"]["selections"]
    service.settings["experiments"]["banner"]["arms"] = ["e", "a", "c"]
    service.save()
    worker = service.start()
    assert offered(worker) - {"c", "d"} == {"e"}
    service.command("arms", "resume", "banner", "a")
    assert "a" in offered(worker)
    removed = service.status("banner")["arms"]["b"]
    assert (removed["state"], removed["selections"]) == ("removed", counted)
    refused = service.command("arms", "pause", "banner", "typo", check=False)
    assert (refused.returncode, "no arm 'typo'" in refused.stderr) == (2, True)


def test_a_half_life_fades_the_evidence_of_an_idle_experiment(make_service):
    service = make_service({"banner": BANNER | {"arms": ["a"], "half_life": "1s"}})
    service.start()
    shown = [{"experiment": "banner", "id": n, "arm": "a"} for n in range(1000)]
    service.send("impressions", shown)
    eventually(lambda: service.total("banner", "pulls") == 1000)
    eventually(lambda: service.status("banner")["arms"]["a"]["high"] > 0.05)
    assert service.total("banner", "pulls") == 1000


def test_a_batch_that_inflates_past_the_limit_is_rejected_unread(make_service):
    service = make_service({"banner": BANNER})
    service.create_topics()
    settings = {"compression.type": "zstd", "message.max.bytes": 10**8}
    service.send(
        "requests", [b" " * (limits.BATCH_BYTES + 1)], service.producer(**settings), key="k"
    )
    service.send("requests", [{"experiment": "banner", "id": "next"}], key="k")
    service.start()
    assert "batch is too large" in service.read("rejected", 1)[0]["reason"]
    assert service.read("selections", 1)[0]["id"] == "next"
