"""The HTTP routes under wrk, beside an empty handler on the same server."""

import secrets
import subprocess
import time
from dataclasses import dataclass

from benchmarks.service import contenders
from benchmarks.service.figures import Figure, expect
from benchmarks.service.rig import cpu_seconds, settle
from benchmarks.service.traffic import Shape
from tests.support.service import eventually
from upperhand import local

CONNECTIONS = 64
SECONDS = 8
BATCHES = (100, 5000)


@dataclass(frozen=True)
class Load:
    calls: int
    rate: float
    p50: float
    p99: float
    cpu: float

    def __str__(self):
        cost = f"{1e6 * self.cpu / self.calls:,.0f} CPU µs a call"
        return f"p50 {self.p50:.1f} ms, p99 {self.p99:.1f} ms, {cost}"


def load(address, route, pids, seconds, size=1, connections=CONNECTIONS):
    options = ["-t1", f"-c{connections}", f"-d{round(seconds)}s", "--timeout", "10s"]
    script = ["-s", contenders.HERE / "calls.lua", f"http://{address}/v1/{route}"]
    command = [local.program("wrk"), *options, *script, "--", secrets.token_hex(4), str(size)]
    before = cpu_seconds(*pids)
    printed = subprocess.check_output(command, text=True, timeout=seconds + 60)
    calls, microseconds, failed, p50, p99 = map(float, printed.splitlines()[-1].split())
    expect(f"failed calls to {route}", failed, 0)
    spent = cpu_seconds(*pids) - before
    return Load(int(calls), 1e6 * calls / microseconds, p50 / 1000, p99 / 1000, spent)


def http(rig):
    seconds = rig.seconds(SECONDS)
    with contenders.Peer("empty_handler") as server:
        empty = load(server.address, "select", [server.pid], seconds)
    yield Figure(
        f"Empty handler, {CONNECTIONS} connections", empty.rate, "calls/s", note=str(empty)
    )

    start = contenders.upperhand(profile=rig.profile)
    with rig.service(Shape().settings(600)) as service, start(service) as [pid]:
        [worker], pids = service.workers, [pid, service.redis.pid]

        def call(route, topic, seconds, size=1, connections=CONNECTIONS):
            """Only answers that were recorded count, and not those given without Redis."""
            settle(*pids)
            wanted = service.length(topic)
            result = load(worker.address, route, pids, seconds, size, connections)
            expect("selections with a reason", worker.metric("upperhand_fallbacks_total"), 0)
            eventually(lambda: service.length(topic) >= wanted + size * result.calls)
            return result

        call("select", "selections", 1)
        with contenders.profiling(pid, rig.profile):
            select = call("select", "selections", seconds)
        yield Figure("/v1/select", select.rate, "calls/s", note=str(select))
        yield Figure("  over the empty handler", select.rate / empty.rate, "times", 0.5)
        yield Figure("  p99", select.p99, "ms", at_most=20)
        alone = call("select", "selections", seconds / 4 + 0.5, connections=1)
        yield Figure("/v1/select, one connection", alone.rate, "calls/s", note=str(alone))
        for route in "impressions", "rewards":
            result = call(route, route, seconds / 2)
            yield Figure(f"/v1/{route}", result.rate, "calls/s", note=str(result))
        for route, topic in ("select", "selections"), *((r, r) for r in ("impressions", "rewards")):
            for size in BATCHES:
                connections = 4 if size < 1000 else 1
                result = call(route, topic, seconds / 4 + 0.5, size, connections)
                name = f"/v1/{route}, {size:,} a call, {connections} at once"
                yield Figure(name, result.rate * size, "messages/s", note=str(result))
        for path in "/metrics", "/healthz", "/readyz":
            started = time.perf_counter()
            expect(path, {worker.call(path)[0] for _ in range(20)}, {200})
            yield Figure(path, 1000 * (time.perf_counter() - started) / 20, "ms")


PARTS = {"routes": http}
