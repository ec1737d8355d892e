"""A product manager's jobs, in Chromium, on one real selector."""

import contextlib
import http.server
import threading
import uuid
from urllib.parse import urlencode

import pytest
from selenium.common import StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from tests.support import Service, eventually
from tests.support.browser import errors, resize

ADMIN_TOKEN = "let me in"
ODD_NAME = '../<img src=x onerror="alert(1)">&{}#?'
ODD_ARM = "</option><script>alert(2)</script> {0} 100%\n" + "w" * 120


@pytest.fixture(scope="module")
def service(kafka, redis_server, tmp_path_factory):
    experiments = {"from-file": {"count_on": "impression", "arms": ["a", "b"]}}
    folder, http = tmp_path_factory.mktemp("console"), {"admin_token": ADMIN_TOKEN}
    templates = {"story-*": {"count_on": "impression", "holdout": 0.3}}
    with Service(
        folder, kafka.address, redis_server.url, experiments, http=http, templates=templates
    ) as service:
        service.start()
        yield service


class Visit:
    """The console as its user sees it: by labels, buttons and text."""

    def __init__(self, browser, service):
        self.browser, self.service = browser, service
        self.root = f"http://{service.workers[0].address}/console"

    def open(self, name):
        self.browser.get(f"{self.root}/experiment?{urlencode({'name': name})}")

    def text(self, selector="main"):
        script = "return document.querySelector(arguments[0])?.innerText ?? ''"
        return self.browser.execute_script(script, selector)

    def sees(self, words, selector="main"):
        def check():
            assert words in self.text(selector)
            return True

        return eventually(check)

    def field(self, label):
        path = f'//*[@id=//label[.="{label}"]/@for or @aria-label="{label}"]'
        return self.browser.find_element(By.XPATH, path)

    def press(self, words):
        def click():
            # A live page may replace a control between finding it and clicking it.
            with contextlib.suppress(StaleElementReferenceException):
                path = f'//*[self::a or self::button or self::summary][.="{words}"]'
                for control in self.browser.find_elements(By.XPATH, path)[:1]:
                    control.click()
                    return True
            return False

        eventually(click)

    def sign_in(self):
        self.field("Admin token").send_keys(ADMIN_TOKEN, Keys.ENTER)
        self.sees("Sign out", "header")

    def show(self, name, arms, count=200):
        """Every arm gets impressions, and the clicks that its rate gives."""
        shown = [
            ({"experiment": name, "id": uuid.uuid4().hex, "arm": arm}, n < rate * count)
            for n in range(count)
            for arm, rate in arms.items()
        ]
        self.service.send("impressions", [message for message, _ in shown])
        clicks = [{"experiment": name, "id": m["id"]} for m, clicked in shown if clicked]
        self.service.send("rewards", clicks)

    def select(self, name):
        request = {"experiment": name, "id": uuid.uuid4().hex}
        return self.service.workers[0].call("/v1/select", request)[1]

    def create(self, name, arms):
        self.browser.get(self.root + "/new")
        self.field("Name").send_keys(name)
        self.field("Arms").send_keys("\n".join(arms))
        self.press("Create")
        self.sees("no results yet")


@pytest.fixture
def visit(browser, service):
    visit = Visit(browser, service)
    browser.get(visit.root)
    visit.sign_in()
    errors(browser)
    yield visit
    assert not [error for error in errors(browser) if "the server responded with" not in error]


def test_signing_in_leads_to_the_page_that_was_asked_for_and_signing_out_ends_it(browser, service):
    visit = Visit(browser, service)
    visit.open("from-file")
    visit.field("Admin token").send_keys("wrong", Keys.ENTER)
    visit.sees("That is not the admin token.")
    visit.sign_in()
    visit.sees("from-file", "h1")
    assert browser.execute_script("return document.cookie") == ""
    visit.press("Sign out")
    visit.sees("Sign in", "h1")
    visit.open("from-file")
    assert "Verdict" not in visit.text().title()


def test_an_open_page_follows_an_experiment_to_its_verdict(visit):
    visit.create("story-live", ["Plain", "Bold"])
    visit.browser.execute_script("window.neverReloaded = true")
    visit.show("story-live", {"Plain": 0.1, "Bold": 0.5})
    visit.service.send("rewards", [{"experiment": "story-live", "id": "1", "reward": "many"}])
    visit.service.send("impressions", [{"experiment": "from-file"}])
    closed = {"id": "0", "arm": "Bold", "reward": 0, "time": "2024-01-31T09:30:00Z"}
    visit.service.send("outcomes", [{"experiment": "story-live"} | closed])

    visit.sees("Bold is the best arm.", "#verdict")
    visit.sees("50.00%, against 10.00% for the next best, Plain", "#verdict")
    visit.sees("Impressions, every", "#log")
    visit.sees(visit.service.topic("rewards"), "#more")
    assert visit.service.topic("impressions") not in visit.text("#more")
    assert visit.browser.execute_script("return window.neverReloaded")
    visit.press("Rejections")
    visit.sees(visit.service.topic("impressions"))


def test_the_forms_pause_conclude_reopen_and_archive_what_visitors_are_shown(visit):
    visit.create("checkout", ["Green", "Red"])
    visit.press("Pause an arm")
    Select(visit.field("The arm to pause")).select_by_visible_text("Green")
    visit.press("Pause this arm")
    visit.sees("Green paused", "#arms")
    assert {visit.select("checkout")["arm"] for _ in range(10)} == {"Red"}
    visit.press("Resume an arm")
    visit.press("Resume this arm")
    visit.sees("Resumed arm Green")
    visit.press("Add an arm")
    visit.field("The new arm's name").send_keys("Blue", Keys.ENTER)
    visit.sees("Added arm Blue")

    visit.press("Conclude")
    Select(visit.field("The arm that everybody will see")).select_by_visible_text("Blue")
    visit.press("Conclude with this arm")
    visit.sees("Everybody now sees Blue.")
    eventually(lambda: visit.select("checkout").get("reason") == "concluded")
    assert visit.select("checkout")["arm"] == "Blue"
    visit.press("Reopen")
    visit.press("Reopen the experiment")
    visit.sees("running", "h1")
    eventually(lambda: "reason" not in visit.select("checkout"))
    visit.press("Archive")
    visit.press("Archive the experiment")
    visit.sees("archived", "h1")

    printed = visit.service.command("report", "checkout").stdout
    steps = "Archived", "Reopened", 'Concluded with "Blue"', 'Paused arm "Green"', "Created"
    assert sorted(steps, key=printed.index) == list(steps)


def test_a_refused_form_says_why_and_keeps_what_was_typed(visit):
    visit.press("New experiment")
    visit.sees("New experiment", "h1")
    visit.field("Name").send_keys("basket")
    Select(visit.field("Goal")).select_by_value("amount")
    visit.press("Create")
    visit.sees("Highest value", "[role=alert]")
    visit.field("Highest value").send_keys("250", Keys.ENTER)
    visit.sees("basket running", "h1")
    visit.sees("250", "#more")


def test_an_experiment_is_found_and_concluded_by_keyboard_alone(visit):
    visit.create("story-keys", ["One", "Two"])
    visit.show("story-keys", {"One": 0.1, "Two": 0.6})
    visit.sees("Two is the best arm.")
    visit.browser.get(visit.root)

    def type_at(name, *keys):
        for _ in range(20):
            ActionChains(visit.browser).send_keys(Keys.TAB).perform()
            script = "const e = document.activeElement; return e.ariaLabel ?? e.textContent"
            if visit.browser.execute_script(script) == name:
                return ActionChains(visit.browser).send_keys(*keys).perform()
        raise AssertionError(f"the Tab key does not reach {name}")

    type_at("Search by name", "KEYS", Keys.ENTER)
    eventually(lambda: "story-keys" in (text := visit.text()) and "from-file" not in text)
    type_at("story-keys", Keys.ENTER)
    visit.sees("story-keys", "h1")
    type_at("Conclude", Keys.ENTER)
    type_at("Conclude with this arm", Keys.ENTER)
    visit.sees("Everybody now sees Two.")


def test_odd_names_stay_text_and_fit_a_phone(visit):
    visit.create(ODD_NAME, [])
    visit.show(ODD_NAME, {ODD_ARM: 0.6, "other": 0.1})
    visit.sees("<script>alert(2)</script> {0} 100%", "#verdict")
    visit.sees("Conclude", "#actions")
    resize(visit.browser, 320, 640)
    overflow = "return document.documentElement.scrollWidth - innerWidth"
    for page in "", "/new", "/rejections":
        visit.browser.get(visit.root + page)
        assert visit.browser.execute_script(overflow) <= 0
    visit.open(ODD_NAME)
    visit.press("Conclude")
    assert visit.browser.execute_script(overflow) <= 0
    visit.press("Conclude with this arm")
    visit.sees(f"{ODD_NAME} concluded", "h1")
    assert not visit.browser.find_elements(By.CSS_SELECTOR, "main img, main script")
    assert visit.service.status(ODD_NAME)["winner"] == ODD_ARM


@contextlib.contextmanager
def other_site(html):
    """On another port of the same host, to which a browser still sends the console's cookie."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(html.encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_another_sites_page_can_link_to_the_console_but_not_act_through_it(visit):
    html = f"""<a href="{visit.root}">Look</a>
        <form method=post action="{visit.root}/archive?name=from-file">
        <button>Win</button></form>"""
    with other_site(html) as address:
        visit.browser.get(address)
        visit.press("Win")
        visit.sees("another site's page")
        assert visit.service.status("from-file")["state"] == "running"
        visit.browser.get(address)
        visit.press("Look")
        visit.sees("from-file")


def test_the_html_report_is_styled_under_its_own_policy(visit, tmp_path):
    visit.service.command("report", "from-file", "--html", tmp_path / "report.html")
    visit.browser.get((tmp_path / "report.html").as_uri())
    verdict = visit.browser.find_element(By.ID, "verdict")
    assert "no results yet" in verdict.text
    assert verdict.value_of_css_property("border-left-width") == "6px"
