"""The console's routes over HTTP, on a selector whose Kafka is in memory."""

import contextlib
import html
import re
import time

import aiohttp
import pytest
from prometheus_client import CollectorRegistry

from upperhand import local
from upperhand.admin.experiments import archive, set_experiment
from upperhand.web.console.pages import ROWS_IN_PAGE
from upperhand.web.console.routes import Console
from upperhand.web.console.sign_in import COOKIE, make_cookie
from upperhand.web.server import serving

TOKENS = {"token": "for callers", "admin_token": "for admins"}
CONCLUDE = "/console/conclude?name=e"


@pytest.fixture
async def console(make_rig):
    """Call it with the settings. It gives the rig, and a function that makes one call."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(**settings):
            rig, address = await make_rig(settings), f"127.0.0.1:{local.free_port()}"
            routes = Console(rig.kafka, lambda: rig.session).routes()
            server = serving(rig.config.http, address, CollectorRegistry(), routes)
            await stack.enter_async_context(server)
            client = await stack.enter_async_context(aiohttp.ClientSession(f"http://{address}"))

            async def call(path, form=None, **headers):
                headers = {name.replace("_", "-"): value for name, value in headers.items()}
                options = {"data": form, "headers": headers, "allow_redirects": False}
                response = await client.request("GET" if form is None else "POST", path, **options)
                response.page = html.unescape(await response.text())
                return response

            return rig, call

        yield start


def cookie(token, seconds=60):
    return f"{COOKIE}={make_cookie(token, int(time.time()) + seconds)}"


async def test_only_the_admin_token_or_a_current_cookie_made_from_it_lets_a_form_in(console):
    rig, call = await console(http=TOKENS)
    for headers in (
        {},
        {"Authorization": "Bearer for callers"},
        {"Cookie": cookie("for callers")},
        {"Cookie": cookie("for admins", -1)},
        {"Cookie": cookie("for admins", -100).replace("=", "=9")},
        {"Cookie": f"{COOKIE}=²."},
    ):
        assert (await call("/console", **headers)).status == 401
        assert (await call(CONCLUDE, {"arm": "b"}, **headers)).status == 401
    assert (await call("/console/sign-in", {"token": "for callers"})).status == 401
    assert (await rig.status())["state"] == "running"
    assert (await call("/console", Authorization="Bearer for admins")).status == 200
    assert (await call(CONCLUDE, {"arm": "b"}, Cookie=cookie("for admins"))).status == 303
    assert (await rig.status())["winner"] == "b"


async def test_signing_in_never_leads_off_the_console_or_hands_the_token_back(console):
    _, call = await console(http=TOKENS)
    for onward in "//shop.example", "https://shop.example/console", "/console\r\nX: y":
        form = {"token": "for admins", "next": onward}
        response = await call("/console/sign-in", form, Origin="https://a", Host="a")
        assert response.headers["Location"] == "/console"
    assert response.cookies[COOKIE]["secure"] and "for admins" not in response.cookies[COOKIE].value


@pytest.mark.parametrize("http", [{"token": "t"}, {"bind": "0.0.0.0:6066", "token": "t"}])
async def test_the_console_is_off_where_others_can_call_and_no_admin_token_is_set(console, http):
    _, call = await console(http=http)
    response = await call("/console", Authorization="Bearer t")
    assert response.status == 403 and "http.admin_token" in response.page


async def test_with_no_token_it_serves_this_machine_but_no_other_sites_page(console):
    rig, call = await console()
    for headers in (
        {"Origin": "http://shop.example"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "same-site"},
        {"Host": "shop.example", "Origin": "http://shop.example"},
    ):
        assert (await call(CONCLUDE, {"arm": "b"}, **headers)).status == 403
    await call(CONCLUDE + "&arm=b")
    assert (await rig.status())["state"] == "running"
    policy = (await call("/console")).headers["Content-Security-Policy"]
    assert "frame-ancestors 'none'" in policy and "unsafe" not in policy


async def test_paging_through_a_search_gives_each_match_once(console):
    rig, call = await console()
    names = [f"Story & {number:02}" for number in range(ROWS_IN_PAGE + 4)]
    for name in names:
        await set_experiment(rig.session, name, {"count_on": "impression"})
    await archive(rig.session, names.pop(3))
    found, link = [], "/console?search=story+%26&state=running"
    while link:
        page = (await call(link)).page
        found += re.findall(r'"row"><a[^>]*><bdi>(.*?)</bdi>', page)
        link = next(iter(re.findall(r'rel="next" href="(.*?)"', page)), None)
    assert found == names
    assert "Story & 03" in (await call("/console?state=archived")).page
    assert "No experiment matches" in (await call("/console?search=nothing")).page


@pytest.mark.parametrize(
    ("path", "form", "status", "cause"),
    [
        ("/console/new", {"name": "e"}, 400, "already exists"),
        ("/console/new", {"name": " "}, 400, "1 to 256 characters"),
        ("/console/new", {"name": "n", "holdout": "some"}, 400, '"Holdout" must be a number'),
        ("/console/new", {"name": "n", "holdout": "nan"}, 400, "from 0 to 100"),
        ("/console/new", {"name": "n", "arms": "a\r\na"}, 400, "twice"),
        ("/console/new", b"name=\xff", 400, "not one of the console's"),
        (CONCLUDE, {"arm": "c"}, 400, "no arm 'c'"),
        ("/console/experiment?name=gone", None, 404, "Unknown experiment"),
    ],
)
async def test_a_bad_form_is_refused_with_its_cause(console, path, form, status, cause):
    rig, call = await console()
    response = await call(path, form)
    assert response.status == status and cause in response.page
    assert list(rig.session.control.state.experiments) == ["e"]


async def test_a_new_experiment_takes_what_the_form_leaves_empty_from_its_template(console):
    template = {"count_on": "selection", "window": "1h", "holdout": 0.5}
    rig, call = await console(templates={"story-*": template})
    form = {"name": "story-1", "count_on": "", "window": "", "holdout": "10"}
    assert (await call("/console/new", form)).status == 303
    made = rig.session.control.state.experiments["story-1"]
    assert (made.count_on, made.window, made.holdout) == ("selection", 3600, 0.1)
