"""The manual's page in a real browser, from an origin that is listed and from one that is not."""

import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from shutil import copy

import pytest

from tests.support import Service, eventually
from tests.support.browser import errors
from upperhand_client import Client

ROOT = Path(__file__).parents[2]
[PAGE] = re.findall(r"```html\n(.*?)```", (ROOT / "docs/tracking.md").read_text(), re.DOTALL)
CLICKS = {"arms": ["a", "b", "c"], "count_on": "impression"}
EXPERIMENTS = dict.fromkeys(("banner", "refused", "beacon"), CLICKS)
EXPERIMENTS["shelf"] = CLICKS | {"slate": 3}
TOKEN = "open-sesame"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    copy(ROOT / "clients/javascript/src/browser.js", folder)
    (folder / "sale").mkdir()
    (folder / "favicon.ico").touch()
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.folder = folder
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def service(kafka, redis_server, tmp_path_factory, site):
    folder = tmp_path_factory.mktemp("tracking")
    http = {"token": TOKEN, "deadline": "30s", "origins": [f"http://localhost:{site.server_port}"]}
    with Service(folder, kafka.address, redis_server.url, EXPERIMENTS, http=http) as service:
        service.url = f"http://{service.start().address}"
        yield service


@pytest.fixture
def select(service):
    with Client(service.url, token=TOKEN, deadline=60) as client:
        yield client.select


@pytest.fixture
def visit(browser, service, site, tmp_path):
    def visit(ticket="", host="localhost"):
        page = PAGE.replace("TICKET", ticket).replace("http://127.0.0.1:6066", service.url)
        (site.folder / (name := f"{tmp_path.name}.html")).write_text(page)
        browser.get(f"http://{host}:{site.server_port}/{name}")

    return visit


def counts(service, experiment, *arms):
    own = service.status(experiment)["arms"]
    return [(own[arm]["pulls"], own[arm]["reward_sum"]) for arm in arms]


def test_a_page_reports_its_impression_and_the_click_that_leaves_it(
    browser, service, select, visit
):
    decision = select("banner")
    visit(decision.ticket)
    eventually(lambda: counts(service, "banner", decision.arm) == [(1, 0)])
    browser.find_element("link text", "Spring sale").click()
    eventually(lambda: counts(service, "banner", decision.arm) == [(1, 1)])
    assert browser.current_url.endswith("/sale/")
    assert errors(browser) == []
    eventually(lambda: decision.ticket in [s["ticket"] for s in service.read("selections")])


def test_a_slate_that_is_added_later_counts_each_place_as_it_comes_into_view(
    browser, service, select, visit
):
    shelf = select("shelf")
    visit()
    places = [
        f'<p style="height: 200vh" data-upperhand-ticket="{shelf.ticket}" '
        f'data-upperhand-position="{position}"><button>Buy</button></p>'
        for position in (1, 2, 3)
    ]
    browser.execute_script("document.body.innerHTML = arguments[0]", "".join(places))
    eventually(lambda: counts(service, "shelf", *shelf.slate) == [(1, 0), (0, 0), (0, 0)])
    browser.find_elements("tag name", "button")[1].click()
    eventually(lambda: counts(service, "shelf", *shelf.slate) == [(1, 0), (1, 1), (0, 0)])


def test_a_page_needs_no_library(browser, service, select, visit):
    decision = select("beacon")
    visit()
    script = """
        const event = JSON.stringify({ ticket: arguments[1], event: "click" });
        navigator.sendBeacon(arguments[0], new Blob([event], { type: "application/json" }));
    """
    browser.execute_script(script, f"{service.url}/v1/track", decision.ticket)
    eventually(lambda: counts(service, "beacon", decision.arm) == [(1, 1)])


def test_a_page_of_another_origin_is_refused(browser, service, select, visit):
    decision, worker = select("refused"), service.workers[0]
    visit(decision.ticket, host="127.0.0.1")
    eventually(lambda: any("CORS" in line for line in errors(browser)))
    assert worker.metric("upperhand_http_calls_total", route="/v1/track", status="403") > 0
    assert counts(service, "refused", decision.arm) == [(0, 0)]
