"""The real server and routes, in front of a selector that echoes."""

import asyncio
import contextlib
import gzip
import json
import logging
import zlib

import pytest
from prometheus_client import CollectorRegistry

from upperhand import local
from upperhand.config import make_config
from upperhand.messages import Reward
from upperhand.runtime import limits
from upperhand.runtime.logging import is_our_fault
from upperhand.web.routes import routes
from upperhand.web.server import serving

REQUEST = b'{"experiment": "e", "id": "1"}'


class Echo:
    def __init__(self):
        self.called, self.may_answer = asyncio.Event(), asyncio.Event()
        self.may_answer.set()

    async def check(self, messages):
        pass

    async def forward(self, topic, messages):
        self.forwarded = messages

    async def select(self, requests):
        self.called.set()
        await self.may_answer.wait()
        return [json.dumps({"id": request.id}).encode() for request in requests]


def raw(path="/v1/select", body=REQUEST, **headers):
    method, body = ("POST", body) if path.startswith("/v1") else ("GET", b"")
    headers = {"Host": "127.0.0.1", "Content_Length": len(body)} | headers
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode() + body


async def status_of(reader):
    """Of the next answer, or None if the server hangs up."""
    try:
        head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 20)
    except (asyncio.IncompleteReadError, ConnectionError):
        return None
    await reader.readexactly(int(head.lower().split(b"content-length: ")[1].split()[0]))
    return int(head.split()[1])


class Client:
    def __init__(self, stack):
        self.stack, self.port, self.selector = stack, local.free_port(), Echo()

    async def serve(self, **http):
        config = make_config({"http": http})
        bind, registry = f"127.0.0.1:{self.port}", CollectorRegistry()
        server = serving(config.http, bind, registry, routes(config, self.selector))
        await self.stack.enter_async_context(server)

    async def send(self, data=b""):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.stack.callback(writer.close)
        writer.write(data)
        return reader, writer

    async def call(self, *arguments, **headers):
        reader, _ = await self.send(raw(*arguments, **headers))
        return await status_of(reader)


@pytest.fixture
async def client(caplog):
    async with contextlib.AsyncExitStack() as stack:
        yield Client(stack)
    lines = caplog.get_records("call")
    assert len([line for line in lines if line.name.startswith("upperhand")]) <= 1
    assert not [line for line in lines if line.levelno >= logging.ERROR and is_our_fault(line)]


@pytest.mark.parametrize("sent", [20, -5], ids=["in the headers", "in the body"])
async def test_a_call_that_stops_half_way_gets_408_and_an_idle_connection_stays(
    client, monkeypatch, sent
):
    monkeypatch.setattr(limits, "HTTP_ARRIVAL_SECONDS", 0.2)
    await client.serve()
    idle, writer = await client.send(raw())
    assert await status_of(idle) == 200
    stuck, _ = await client.send(raw()[:sent])
    assert [await status_of(stuck), await status_of(stuck)] == [408, None]
    writer.write(raw())
    assert await status_of(idle) == 200


async def test_a_half_sent_call_behind_a_whole_one_times_out_too(client, monkeypatch):
    monkeypatch.setattr(limits, "HTTP_ARRIVAL_SECONDS", 0.2)
    await client.serve()
    reader, _ = await client.send(raw() + raw()[:-5])
    assert [await status_of(reader), await status_of(reader)] == [200, 408]


@pytest.mark.parametrize(
    "half_sent",
    [
        raw(body=b" " * 300_000)[:-1],
        raw(body=gzip.compress(b" " * 300_000), Content_Encoding="gzip")[:-1],
        raw(**{f"X{n}": "x" * 5000 for n in range(60)})[:300_000],
    ],
    ids=["body", "gzip", "headers"],
)
async def test_half_sent_calls_give_way_to_whole_ones(client, monkeypatch, half_sent):
    monkeypatch.setattr(limits, "HTTP_HELD_BYTES", 1_000_000)
    await client.serve()
    stuck = [asyncio.create_task(status_of((await client.send(half_sent))[0])) for _ in range(20)]
    dropped = asyncio.as_completed(stuck)
    assert {await next(dropped) for _ in range(17)} <= {503, None}
    assert await client.call("/healthz") == 200
    assert await client.call(body=REQUEST + b" " * 300_000) == 200
    for task in stuck:
        task.cancel()


async def test_answered_calls_give_their_bytes_back(client, monkeypatch):
    monkeypatch.setattr(limits, "HTTP_HELD_BYTES", 1_000_000)
    await client.serve()
    assert [await client.call(body=b"[%-600000s]" % REQUEST) for _ in range(4)] == [200] * 4


async def test_idle_connections_give_way_to_a_probe_and_to_a_call_under_way(client, monkeypatch):
    monkeypatch.setattr(limits, "HTTP_CONNECTIONS", 10)
    await client.serve()
    client.selector.may_answer.clear()
    under_way, _ = await client.send(raw())
    await client.selector.called.wait()
    idle = [await client.send() for _ in range(30)]
    assert await client.call("/healthz") == 200
    assert [await status_of(reader) for reader, _ in idle[:22]] == [None] * 22
    client.selector.may_answer.set()
    assert await status_of(under_way) == 200


@pytest.mark.parametrize(
    ("encoding", "body", "status"),
    [
        ("gzip", gzip.compress(REQUEST), 200),
        ("gzip", gzip.compress(b"[%-3000000s]" % REQUEST), 200),
        ("deflate", zlib.compress(REQUEST), 200),
        ("gzip", REQUEST, 400),
        ("gzip", gzip.compress(REQUEST)[:20], 400),
        ("deflate", zlib.compress(REQUEST)[:10], 400),
        ("br", REQUEST, 400),
        ("gzip", gzip.compress(b" " * 2 * limits.HTTP_BODY_BYTES), 413),
    ],
    ids=lambda value: len(value) if isinstance(value, bytes) else value,
)
async def test_a_compressed_body_is_read_or_refused(client, encoding, body, status):
    await client.serve()
    assert await client.call(body=body, Content_Encoding=encoding) == status


async def test_a_call_may_write_its_values_as_a_kafka_message_may(client):
    await client.serve()
    body = b'[{"experiment": "e", "id": 12.0, "reward": "19.99"}]'
    assert await client.call("/v1/rewards", body) == 202
    assert client.selector.forwarded == [Reward("e", "12", 19.99)]


async def test_a_caller_that_hangs_up_half_way_is_not_logged(client, caplog):
    await client.serve()
    _, writer = await client.send(raw()[:-5])
    assert await client.call() == 200
    writer.close()
    assert await client.call() == 200
    assert caplog.messages == []


@pytest.mark.parametrize("path", ["/metrics", "/healthz", "/readyz", "/v1/select"])
async def test_with_no_token_every_route_refuses_web_pages_and_foreign_hosts(client, path):
    await client.serve()
    for host in "shop.example", "localhost.example:6066", "127.0.0.1.example":
        assert await client.call(path, Host=host) == 403
    assert await client.call(path, Origin="https://shop.example") == 403
    for host in "localhost:6066", "LOCALHOST", "127.0.0.1:6066", "[::1]:6066", "10.1.2.3:6066":
        assert await client.call(path, Host=host) != 403


async def test_with_a_token_a_proxy_may_pass_its_own_host_name_on(client):
    await client.serve(token="secret")
    assert await client.call(Host="shop.example", Authorization="Bearer secret") == 200
    assert await client.call(Host="shop.example") == 401
    assert await client.call("/metrics", Host="shop.example") == 200
