"""What the service costs besides its traffic: memory, start-up, idling, and the trainer's share."""

import statistics
import subprocess
import time
from datetime import UTC, datetime
from itertools import islice

import redis

from benchmarks.service import throughput
from benchmarks.service.figures import Figure
from benchmarks.service.rig import cores_used, cpu_seconds, settle
from benchmarks.service.traffic import STEP, Shape, encode, held_back
from tests.support.service import UPPERHAND, eventually
from upperhand.messages import Outcome

OPEN_DECISIONS = 200_000
OUTCOMES = 500_000


def memory(rig):
    for users, shape in ("short", Shape()), ("UUID", Shape(uuid_users=True)):
        count = rig.count(OPEN_DECISIONS)
        with rig.service(shape.settings(3600)) as service:
            service.start()
            before = _memory_with(service, shape, STEP, seed=1)
            each = (_memory_with(service, shape, count, seed=0) - before) / count
        note = f"{count:,} shown decisions, users like {shape.user(123456)}"
        yield Figure(
            f"Redis, an open decision, {users} users", each, "bytes", at_most=150, note=note
        )


def _memory_with(service, shape, count, seed):
    """Once that many more decisions are open, and the outbox is empty."""
    pulls = service.total("banner", "pulls") + count
    with held_back(service, shape.interleaved(islice(shape.decisions(seed), count))):
        pass
    eventually(lambda: service.total("banner", "pulls") == pulls, timeout=300, every=0.5)
    time.sleep(3)
    with redis.Redis.from_url(service.redis.url) as client:
        used = client.info("memory")
    return used["used_memory"] - used["mem_clients_normal"]


def _median_seconds(call):
    def once():
        started = time.perf_counter()
        call()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(5))


def start_up(rig):
    with rig.service(Shape().settings(600)) as service:
        waits = []
        for number in range(3):
            service.send("requests", [{"experiment": "banner", "id": number}])
            started, worker = time.perf_counter(), service.start(None, wait=False)
            eventually(lambda: service.length("selections") > len(waits), timeout=180, every=0.02)
            waits.append(time.perf_counter() - started)
            if number < 2:
                worker.stop()
        note = "both roles; the worst of " + ", ".join(f"{wait:.1f}" for wait in waits)
        yield Figure("Start to first selection", max(waits), "s", at_most=5, note=note)

        eventually(lambda: _trainer_is_ready(worker), timeout=180)
        settle(worker.pid)
        before, seconds = cpu_seconds(service.redis.pid), rig.seconds(20)
        idle = 100 * cores_used(seconds, worker.pid)
        note = f"Redis adds {100 * (cpu_seconds(service.redis.pid) - before) / seconds:.1f}%"
        yield Figure("Idle CPU, both roles", idle, "% of a core", at_most=3, note=note)

        helped = _median_seconds(lambda: subprocess.check_output([*UPPERHAND, "--help"]))
        yield Figure("upperhand --help", helped, "s", at_most=0.5, note="median of 5")
        status = _median_seconds(lambda: service.command("status"))
        yield Figure("upperhand status", status, "s", at_most=1, note="median of 5")


def _trainer_is_ready(worker):
    try:
        return worker.call("/readyz", trainer=True)[0] == 200
    except OSError:
        return False


def intake(rig):
    shape, count = Shape(), rig.count(OUTCOMES)
    with rig.service(shape.settings(600)) as service:
        trainer = service.start("trainer")

        def take_in(count, seed, logged):
            with held_back(service, _outcomes(shape, count, seed)):
                before = cpu_seconds(trainer.pid, children=False)
            name = "upperhand_logged_outcomes_total"
            eventually(lambda: trainer.metric(name) >= logged, timeout=300, every=0.3)
            return count / (cpu_seconds(trainer.pid, children=False) - before)

        take_in(STEP, 1, STEP)
        settle(trainer.pid)
        rate = take_in(count, 0, STEP + count)
    yield Figure("The trainer's intake", rate, "outcomes/CPU s", note=f"{count:,} outcomes")
    made = rig.count(throughput.DECISIONS) / throughput.plain(rig).worker
    note = f"a selector makes {made:,.0f} a CPU second of its own"
    yield Figure("  over a selector's output", rate / made, "times", at_least=1, note=note)


def _outcomes(shape, count, seed):
    decisions = islice(shape.decisions(seed), count)
    while step := list(islice(decisions, STEP)):
        now, arms = datetime.now(UTC), shape.arm_names
        outcomes = (
            Outcome("banner", d.id, arms[n % len(arms)], float(d.clicked), now, d.user, 0.1, "ucb")
            for n, d in enumerate(step)
        )
        yield [("outcomes", encode(outcome), "banner") for outcome in outcomes]


PARTS = {"memory": memory, "start": start_up, "intake": intake}
