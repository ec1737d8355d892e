"""What the Python clients add to a call: `python -m benchmarks.client_overhead`.

All callers post the same request to a server in another process, which has a fixed answer. The
bare socket writes ready-made bytes and parses nothing, so all the rest is what a caller adds.
"""

import asyncio
import http.client
import json
import multiprocessing
import socket
import statistics
import sys
import time
import uuid
from pathlib import Path

from aiohttp import web

sys.path.insert(0, str(Path(__file__).parents[1] / "clients/python"))
from upperhand_client import AsyncClient, Client

ROUNDS, CALLS = 40, 100
OPTIONS = {"user": "u1", "context": {"country": "NL", "device": "phone", "cart": 41.5}}
SELECTION = {"experiment": "banner", "id": str(uuid.uuid4()), "arm": "b", "propensity": 0.25}
SELECTION |= {"policy": "ucb", "time": "2027-01-02T08:05:22.515000Z", "user": "u1", "eligible": 4}


def serve(listener):
    answers = {"/v1/select": json.dumps(SELECTION).encode()}

    async def answer(call):
        await call.read()
        return web.Response(body=answers.get(call.path, b'{"accepted": 1}'))

    app = web.Application()
    app.add_routes([web.post("/v1/{route}", answer)])
    web.run_app(app, sock=listener, access_log=None, print=None)


def request():
    return json.dumps({"experiment": "banner", "id": str(uuid.uuid4()), **OPTIONS}).encode()


def callers(address):
    body, url = request(), "http://{}:{}".format(*address)
    head = f"POST /v1/select HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    bare, message = socket.create_connection(address), head.encode() + body
    plain = http.client.HTTPConnection(*address)
    client, async_client = Client(url, deadline=10), AsyncClient(url, deadline=10)

    async def bare_socket():
        bare.sendall(message)
        while not bare.recv(4096).endswith(b"}"):
            pass

    async def standard_library():
        plain.request("POST", "/v1/select", request())
        json.load(plain.getresponse())

    async def select():
        return client.select("banner", fallback="a", **OPTIONS)

    async def async_select():
        await async_client.select("banner", fallback="a", **OPTIONS)

    async def whole_decision():
        client.impression(decision := await select())
        client.reward(decision)

    named = {
        "a bare socket": bare_socket,
        "http.client and json": standard_library,
        "Client.select": select,
        "AsyncClient.select": async_select,
        "Client.select, impression and reward": whole_decision,
    }
    return named, client, async_client


async def measure(address):
    named, client, async_client = callers(address)
    waits, cpus = {name: [] for name in named}, {name: [] for name in named}
    for _ in range(ROUNDS):
        for name, call in named.items():
            cpu = time.process_time()
            for _ in range(CALLS):
                started = time.perf_counter()
                await call()
                waits[name].append(time.perf_counter() - started)
            assert client.flush()
            cpus[name].append((time.process_time() - cpu) / CALLS)
    await async_client.close()

    print("| Caller | Median time, ms | Added | CPU, ms | Added |\n|---|--:|--:|--:|--:|")
    rows = {n: [1000 * statistics.median(own[n]) for own in (waits, cpus)] for n in named}
    least_wait, least_cpu = rows["a bare socket"]
    for name, (wait, cpu) in rows.items():
        figures = wait, wait - least_wait, cpu, cpu - least_cpu
        print(f"| {name} | " + " | ".join(f"{figure:.2f}" for figure in figures) + " |")


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as listener:
        multiprocessing.Process(target=serve, args=[listener], daemon=True).start()
        asyncio.run(measure(listener.getsockname()))
