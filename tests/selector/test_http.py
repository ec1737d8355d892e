import json
import signal
from concurrent.futures import ThreadPoolExecutor
from os import kill
from pathlib import Path

import jsonschema
import pytest

from tests.support import Service, eventually
from upperhand import local
from upperhand.runtime import limits

EXPERIMENTS = {
    "banner": {"arms": ["a", "b"], "count_on": "impression"},
    "stars": {"arms": ["a"], "count_on": "selection", "reward_type": "rating", "min": 1, "max": 5},
}
TOKEN = "open-sesame"
OPENAPI = json.loads((Path(__file__).parents[2] / "schemas/openapi.json").read_text())


@pytest.fixture(scope="module")
def service(kafka, redis_server, tmp_path_factory):
    folder, http = tmp_path_factory.mktemp("http"), {"token": TOKEN, "deadline": "30s"}
    with Service(folder, kafka.address, redis_server.url, EXPERIMENTS, http=http) as service:
        service.start()
        yield service


def conforms(value, content):
    schema = content["content"]["application/json"]["schema"]
    return jsonschema.Draft202012Validator(schema | {"components": OPENAPI["components"]}).is_valid(
        value
    )


def post(service, route, body, token=TOKEN):
    """Every exchange is held against the OpenAPI file."""
    path = f"/v1/{route}"
    status, answer = service.workers[0].call(path, body, {"Authorization": f"Bearer {token}"})
    operation = OPENAPI["paths"][path]["post"]
    assert conforms(answer, operation["responses"][str(status)])
    assert status >= 300 or conforms(body, operation["requestBody"])
    return status, answer


def test_a_selection_over_http_is_the_one_that_kafka_gets_and_repeats(service):
    request = {"experiment": "banner", "id": "one", "user": 7}
    status, selection = post(service, "select", request)
    assert (status, selection["user"]) == (200, "7")
    eventually(lambda: selection in service.read("selections"))
    assert service.select([request]) == [selection]
    assert post(service, "select", [request, request]) == (200, [selection, selection])


def test_feedback_is_in_kafka_when_it_is_acknowledged(service):
    post(service, "select", {"experiment": "stars", "id": "r"})
    ratings = [{"experiment": "stars", "id": "r", "reward": stars} for stars in (5, 2)]
    assert post(service, "rewards", ratings) == (202, {"accepted": 2})
    assert post(service, "impressions", {"experiment": "stars", "id": "r"})[0] == 202
    assert service.read("rewards", 2) == ratings
    eventually(lambda: service.total("stars", "reward_sum") == 2)


def test_concurrent_calls_each_get_their_own_answers(service):
    def call(n):
        requests = [{"experiment": "banner", "id": f"{n}.{m}"} for m in range(n % 3)]
        return [s["id"] for s in post(service, "select", requests)[1]] == [
            r["id"] for r in requests
        ]

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(call, range(100)))


@pytest.mark.parametrize(
    ("route", "body", "status", "cause"),
    [
        ("select", b"{", 400, "truncated"),
        ("select", {"experiment": "banner"}, 400, "`id`"),
        ("select", {"experiment": "typo", "id": 1}, 400, "unknown experiment"),
        ("select", [{"experiment": "banner", "id": n} for n in (1, 10**4000)], 400, "`$[1]`"),
        ("select", b"[" * 10_000, 400, "nested deeper"),
        ("select", [{"experiment": "banner", "id": 1}] * 10_001, 413, "at most 10000"),
        ("select", b" " * (limits.HTTP_BODY_BYTES + 1), 413, "exceeds"),
        ("impressions", {"experiment": "banner", "id": 1, "arm": "z"}, 400, "no arm 'z'"),
        ("rewards", {"experiment": "stars", "id": 1, "rating": 5}, 400, "`reward`"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_call_is_refused_with_its_cause(service, route, body, status, cause):
    answered, answer = post(service, route, body)
    assert (answered, cause in answer["error"]) == (status, True)


def test_a_batch_with_one_bad_message_sends_nothing(service):
    good, marker = {"experiment": "banner", "id": "unsent"}, {"experiment": "banner", "id": "mark"}
    status, answer = post(service, "impressions", [good, {"experiment": "typo", "id": 1}])
    assert (status, "$[1]" in answer["error"]) == (400, True)
    post(service, "impressions", marker)
    eventually(lambda: marker in service.read("impressions"))
    assert good not in service.read("impressions")


def test_only_the_v1_routes_need_the_token_and_fausts_routes_are_off(service):
    worker = service.workers[0]
    for route in "select", "impressions", "rewards":
        assert post(service, route, {"experiment": "banner", "id": 1}, token="guess")[0] == 401
    readable = [path for path, item in OPENAPI["paths"].items() if "get" in item]
    statuses = {(path.startswith("/v1"), worker.call(path)[0]) for path in readable}
    assert statuses == {(True, 403), (False, 200)}
    assert {worker.call(path)[0] for path in ("/", "/table/", "/router/")} == {404}
    assert TOKEN not in worker.log()


def test_with_redis_frozen_a_call_gets_an_arm_that_its_feedback_is_credited_to(kafka, tmp_path):
    experiments = {"banner": {"arms": [str(n) for n in range(20)], "count_on": "impression"}}
    with (
        local.Redis() as redis,
        Service(tmp_path, kafka.address, redis.url, experiments) as service,
    ):
        worker = service.start()
        request = {"experiment": "banner", "id": "1"}
        assert worker.call("/v1/select", request, {"Origin": "https://example.com"})[0] == 403

        kill(redis.pid, signal.SIGSTOP)
        try:
            status, selection = worker.call("/v1/select", request)
            assert (status, selection["reason"]) == (200, "unavailable")
            eventually(lambda: "Redis" in worker.call("/readyz")[1])
            assert worker.call("/v1/select", request | {"id": "2"})[1]["arm"]
            assert worker.call("/healthz")[0] == 200
        finally:
            kill(redis.pid, signal.SIGCONT)

        eventually(worker.is_ready)
        assert worker.call("/v1/impressions", request | {"arm": selection["arm"]})[0] == 202
        eventually(lambda: service.status("banner")["arms"][selection["arm"]]["pulls"] == 1)
        assert "reason" not in worker.call("/v1/select", request | {"id": "3"})[1]
        assert worker.log().count("waiting for Redis") == 1
