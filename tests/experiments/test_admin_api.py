import contextlib
import json
from pathlib import Path
from urllib.parse import quote

import aiohttp
import jsonschema
import pytest
from prometheus_client import CollectorRegistry

from upperhand import local
from upperhand.cli.experiments import parse_assignments
from upperhand.config import Http, make_config
from upperhand.control.records import ArmRecord
from upperhand.runtime import limits
from upperhand.runtime.errors import BadInput
from upperhand.web.admin import ROOT, admin_routes
from upperhand.web.server import serving

OPENAPI = json.loads((Path(__file__).parents[2] / "schemas/openapi.json").read_text())
NEW = {"arms": ["x", "y"], "count_on": "selection"}
ADMIN = {"Authorization": "Bearer admin"}


@pytest.fixture
async def serve(newsroom):
    """Starts the routes with these `http` settings, and returns what calls them."""
    rig = await newsroom()
    async with contextlib.AsyncExitStack() as stack:
        client = await stack.enter_async_context(aiohttp.ClientSession())

        async def start(**settings):
            address = f"127.0.0.1:{local.free_port()}"
            http = Http(**{"bind": address} | settings)
            routes = admin_routes(http, lambda: rig.session)
            await stack.enter_async_context(serving(http, address, CollectorRegistry(), routes))

            async def call(method, path="", body=None, headers=None):
                url = f"http://{address}{ROOT}{path}"
                async with client.request(method, url, json=body, headers=headers) as response:
                    return response.status, await response.json()

            call.rig, call.origin = rig, f"http://{address}"
            return call

        yield start


def conforms(value, name):
    jsonschema.validate(value, {"$ref": f"#/components/schemas/{name}"} | OPENAPI)
    return value


async def test_an_experiment_goes_through_its_life_over_http(serve):
    call, name = await serve(), '<b>"a/b {c}?%20é'
    path = "/" + quote(name, safe="")
    status, made = await call("PUT", path, conforms(NEW | {"window": "5m"}, "Settings"))
    assert status == 200 and conforms(made, "Experiment")["settings"]["window"] == "300s"
    _, changed = await call("PUT", path, {"window": None, "floor": 0.2})
    assert changed["settings"] == made["settings"] | {"window": "600s", "floor": 0.2}
    assert (await call("PUT", path, changed["settings"]))[1]["changes"] == changed["changes"]

    arm = {"state": "paused", "features": {"brand": "z"}}
    assert await call("PUT", f"{path}/arms/x", arm) == (200, {"arms_in_play": 1})
    assert call.rig.session.control.state.get(ArmRecord, name, "x").features == {"brand": "z"}
    for action, body, state in [
        ("conclude", {"arm": "y"}, ("concluded", "y")),
        ("reopen", None, ("running", None)),
        ("archive", None, ("archived", "y")),
    ]:
        for _ in range(2):
            _, found = await call("POST", f"{path}/{action}", body)
            assert (found["state"], found["winner"]) == state
    assert [(change["action"], change["detail"]) for change in found["changes"]] == [
        ("created", ""),
        ("set", 'window = "600s", floor = 0.2'),
        ("paused arm", "x"),
        ("concluded", "y"),
        ("reopened", ""),
        ("archived", "y"),
    ]
    await call.rig.tick(20_000)
    assert call.rig.session.control.state.is_freed(name)
    assert conforms((await call("GET", path))[1], "Experiment")["changes"] == found["changes"]


async def test_the_list_is_filtered_and_comes_in_pages(serve):
    call = await serve()
    for name in "t-3", "t-1", "t-2", "other":
        await call("PUT", f"/{name}", NEW)
    await call("POST", "/t-2/conclude", {"arm": "x"})
    _, first = await call("GET", "?prefix=t-&limit=2")
    _, second = await call("GET", f"?prefix=t-&limit=2&after={first['next']}")
    assert [one["name"] for one in first["experiments"]] == ["t-1", "t-2"]
    assert [one["name"] for one in second["experiments"]] == ["t-3"] and second["next"] is None
    _, concluded = await call("GET", "?state=concluded")
    assert concluded["experiments"] == [{"name": "t-2", "state": "concluded", "winner": "x"}]


async def test_a_call_that_cannot_be_done_says_why(serve):
    call = await serve()
    await call("PUT", "/own", NEW)
    for method, path, body, status, cause in [
        ("PUT", "/e", {"floor": 0.1}, 409, "configuration file"),
        ("PUT", "/new", {}, 400, "count_on: required"),
        ("PUT", "/own", {"windw": None}, 400, "windw: unknown key"),
        ("PUT", "/own", {"reward_type": "amount", "max": 5}, 400, "mix scales"),
        ("PUT", "/own", [], 400, "Expected `object`"),
        ("PUT", "/" + "n" * 257, NEW, 400, "1 to 256 characters"),
        ("GET", "/none", None, 404, "unknown experiment"),
        ("GET", "?state=over", None, 400, "state"),
        ("POST", "/own/conclude", {"arm": "z"}, 400, "no arm 'z'"),
        ("POST", "/own/conclude", None, 409, "no leader"),
        ("PUT", "/own/arms/z", {"state": "removed"}, 404, "no arm 'z'"),
        ("PUT", "/own/arms/x", {"features": {"a": {"b": 1}}}, 400, "features"),
    ]:
        found, answer = await call(method, path, body)
        assert found == status and cause in answer["error"], (path, answer)


async def test_only_the_latest_changes_are_kept(serve, monkeypatch):
    monkeypatch.setattr(limits, "CHANGES_KEPT", 3)
    call = await serve()
    for floor in range(7):
        _, found = await call("PUT", "/own", NEW | {"floor": floor / 10})
    assert [c["detail"][-3:] for c in found["changes"]] == ["", "0.4", "0.5", "0.6"]
    assert sum(record.TAG == "change" for record in call.rig.session.control.state) == 3


async def test_only_the_admin_token_opens_the_routes(serve):
    caller = {"Authorization": "Bearer caller"}
    both, only_callers = (
        await serve(token="caller", admin_token="admin"),
        await serve(token="caller"),
    )
    assert [(await both("GET", headers=h))[0] for h in (ADMIN, caller, None)] == [200, 401, 401]
    assert [(await only_callers("GET", headers=h))[0] for h in (caller, None)] == [403, 403]
    assert (await (await serve(bind="192.0.2.1:6066"))("GET"))[0] == 403
    with pytest.raises(BadInput, match="must differ"):
        make_config({"http": {"token": "same", "admin_token": "same"}})


async def test_another_sites_page_cannot_act_even_on_loopback(serve):
    call = await serve()
    for headers in [
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
        {"X-Forwarded-For": "192.0.2.1"},
    ]:
        assert (await call("POST", "/e/archive", headers=headers))[0] == 403, headers
    assert (await call("GET", "/e", headers={"Origin": call.origin}))[1]["state"] == "running"


def test_the_command_reads_values_as_a_shell_leaves_them():
    words = "window=5m", "floor=0.1", "context=[a,b]", "sticky=", "metrics.m.better=lower"
    assert parse_assignments(words) == {
        "window": "5m",
        "floor": 0.1,
        "context": ["a", "b"],
        "sticky": None,
        "metrics": {"m": {"better": "lower"}},
    }
    for text in "a,b c", "[a, b c]", '["a", "b c"]':
        assert parse_assignments([f"arms={text}"]) == {"arms": ["a", "b c"]}
    for text in "window", 'arms=["a', "a=1 a.b=2":
        with pytest.raises(BadInput):
            parse_assignments(text.split())
