"""What only the Python clients have: threads, forks, exits and Python's own types."""

import asyncio
import contextlib
import json
import os
import pickle
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from textwrap import dedent
from uuid import UUID

import numpy as np
import pytest
import trustme

import upperhand_client
from tests.clients.drivers import driver
from upperhand import local
from upperhand_client import AsyncClient, Client, Decision, Unavailable
from upperhand_client.testing import FakeClient


class Echo(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/v1/select":
            answer = sent | {"arm": sent.get("user", "a")}
        else:
            answer = {"accepted": len(sent)}
            self.server.feedback += sent
        self.send_response(200)
        self.send_header("Content-Length", len(body := json.dumps(answer).encode()))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def echoing(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.feedback = []
        server.url = f"{'https' if tls else 'http'}://localhost:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def echo():
    with echoing() as server:
        yield server


@pytest.fixture(params=["blocking", "asyncio"])
def language(request):
    with driver(request.param) as own:
        yield own


def run(script, echo):
    opening = f"from upperhand_client import *\nclient = Client({echo.url!r}, deadline=60)\n"
    environment = os.environ | {"PYTHONPATH": str(Path(upperhand_client.__file__).parents[1])}
    command = [sys.executable, "-c", opening + dedent(script)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done


def test_threads_that_share_a_client_each_get_their_own_answers(echo):
    def visit(user):
        client.impression(decision := client.select("e", user=user))
        return decision.arm

    users = list(map(str, range(100)))
    with Client(echo.url, deadline=60) as client, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(visit, users)) == users
    assert len({message["id"] for message in echo.feedback}) == len(echo.feedback) == 100
    assert "upperhand" not in [thread.name for thread in threading.enumerate()]


def test_feedback_is_sent_when_python_exits(echo):
    assert run('client.impression(Decision("e", "last"))', echo).stderr == ""
    assert echo.feedback == [{"experiment": "e", "id": "last"}]


def test_a_forked_worker_and_its_parent_both_go_on(echo):
    script = """
        import os, sys
        client.select("e")
        if os.fork() == 0:
            client.impression(client.select("e", id="child"))
            sys.exit()
        assert os.wait()[1] == 0
        client.impression(client.select("e", id="parent"))
    """
    run(script, echo)
    assert [message["id"] for message in echo.feedback] == ["child", "parent"]


def test_an_async_client_serves_one_event_loop_at_a_time(echo):
    client = AsyncClient(echo.url, deadline=60)
    with asyncio.Runner() as first, asyncio.Runner() as second:
        first.run(client.select("e"))
        with pytest.raises(RuntimeError, match="another event loop"):
            second.run(client.select("e"))
        first.run(client.close())
        assert second.run(client.select("e")).arm == "a"
        second.run(client.close())


def test_the_values_that_python_programs_have_are_sent_as_plain_json():
    fake = FakeClient({"e": 7})
    context = {"age": np.int64(3), "cart": Decimal("1.5"), "tags": {"x"}, "city": np.str_("Oslo")}
    decision = fake.select("e", user=UUID(int=1), arms=np.array([7]), context=context)
    fake.reward(decision, Decimal("19.99"))
    [request] = fake.requests
    assert request["context"] == {"age": 3, "cart": 1.5, "tags": ["x"], "city": "Oslo"}
    assert (request["user"], decision.arm) == (str(UUID(int=1)), "7")
    assert fake.rewards[0]["reward"] == 19.99


def test_a_fallback_can_be_stored_and_rewarded_later():
    fake = FakeClient({})
    decision = fake.select("e", fallback="a", user="u1")
    stored = Decision(**json.loads(json.dumps(asdict(decision))))
    for copy in stored, pickle.loads(pickle.dumps(decision)):
        fake.impression(copy)
    assert [impression["arm"] for impression in fake.impressions] == ["a", "a"]


@pytest.mark.parametrize(
    ("mistake", "error", "cause"),
    [
        (lambda c: c.reward(Decision("e", "1"), float("nan")), ValueError, "finite"),
        (lambda c: c.select("e", fallback="a", usr="u1"), TypeError, "'usr'"),
        (lambda c: c.select("e", fallback="a", context={"x": object()}), TypeError, "object"),
        (lambda c: Client("localhost:6066"), ValueError, "must look like"),
        (lambda c: Client("http://localhost:6o66"), ValueError, "Port"),
        (lambda c: Client(token="a\nb"), ValueError, "one line"),
        (lambda c: Client(deadline=0), ValueError, "above 0"),
    ],
)
def test_a_mistake_in_the_calling_code_raises_where_it_is_made(echo, mistake, error, cause):
    with Client(echo.url) as client, pytest.raises(error, match=cause):
        mistake(client)


def test_an_outage_is_logged_once_and_never_with_the_token(caplog, monkeypatch):
    monkeypatch.setattr("upperhand_client.log._quiet_until", {})
    client = Client(f"http://127.0.0.1:{local.free_port()}", token="open-sesame")
    decisions = [client.select("e", fallback="a") for _ in range(20)]
    client.close(0)
    assert caplog.text.count("showing a fallback") == 1
    assert "open-sesame" not in caplog.text + repr(decisions) + repr(vars(client))


def test_the_deadline_covers_a_look_up_that_hangs(language, echo, monkeypatch):
    look_up, may_answer = socket.getaddrinfo, threading.Event()
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda *a, **k: may_answer.wait() and look_up(*a, **k)
    )
    client = language.open(echo.url)
    try:
        assert "did not answer" in client.select("e", fallback="b", deadline=0.05).error
    finally:
        may_answer.set()
    assert client.select("e", deadline=60).arm == "a"
    client.close()


def test_https_is_used_only_with_a_certificate_that_is_trusted(language):
    authority, served = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(served)
    authority.configure_trust(trusting := ssl.create_default_context())
    with echoing(served) as echo:
        wary, client = (language.open(echo.url, deadline=60, ssl=own) for own in (None, trusting))
        with pytest.raises(Unavailable, match="certificate verify failed"):
            wary.select("e")
        client.impression(client.select("e"))
        assert client.select("e", user="again").arm == "again"
        wary.close(), client.close(60)
        assert len(echo.feedback) == 1
