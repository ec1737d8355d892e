"""/v1/rank for 10 of 100,000 arms: alone, and what a flood of it does to selections."""

import asyncio
import http.client
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import numpy as np

from benchmarks.service import contenders
from benchmarks.service.backlog import publish_model
from benchmarks.service.figures import Figure, expect
from benchmarks.service.rig import cpu_seconds, settle
from benchmarks.service.traffic import Shape

SHAPE = Shape(arms=100_000, users=100_000)
SECONDS = 8
FLOOD = 16
SELECTIONS_A_SECOND = 50


def calls(address, route, stop, pause=0.0):
    """One caller, who waits for each answer. Returns the times in ms, and the answers."""
    times, answers, tag = [], [], time.time_ns()
    with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
        for number in count():
            user = SHAPE.user(number * 7919 % SHAPE.users)
            body = json.dumps({"experiment": "banner", "id": f"{tag}-{number}", "user": user})
            started = time.perf_counter()
            connection.request("POST", f"/v1/{route}", body.encode())
            answer = connection.getresponse().read()
            times.append(1000 * (time.perf_counter() - started))
            answers.append(json.loads(answer))
            if stop.wait(pause):
                break
    return np.array(times), answers


def callers(address, seconds, rankers, selects):
    """The results of the rankers together, and of the one who selects."""
    stop = threading.Event()
    with ThreadPoolExecutor(rankers + 1) as threads:
        ranking = [threads.submit(calls, address, "rank", stop) for _ in range(rankers)]
        pause = 1 / SELECTIONS_A_SECOND
        selecting = selects and threads.submit(calls, address, "select", stop, pause)
        time.sleep(seconds)
        stop.set()
    rankings = [answer for caller in ranking for answer in caller.result()[1]]
    expect("rankings of 10", sum(len(answer["arms"]) == 10 for answer in rankings), len(rankings))
    times = np.concatenate([[], *(caller.result()[0] for caller in ranking)])
    return (times, rankings), selecting and selecting.result()


def spread(times):
    return f"p50 {np.median(times):.1f} ms, longest {times.max():.0f} ms, {len(times):,} calls"


def rank(rig):
    seconds, start = rig.seconds(SECONDS), contenders.upperhand(profile=rig.profile)
    with rig.service(SHAPE.settings(600)) as service, start(service) as [pid]:
        [worker] = service.workers

        def alone(name, model):
            while callers(worker.address, 0.2, 1, False)[0][1][-1]["model"] != model:
                pass
            settle(pid)
            before = cpu_seconds(pid)
            (times, rankings), _ = callers(worker.address, seconds, 1, False)
            expect("known users", {answer["known_user"] for answer in rankings}, {bool(model)})
            note = f"{spread(times)}, {1000 * (cpu_seconds(pid) - before) / len(times):.1f} CPU ms"
            return Figure(f"/v1/rank, {name}: p99", np.quantile(times, 0.99), "ms", None, 10, note)

        yield alone("10 of 100,000 by their means", None)
        asyncio.run(publish_model(service.config, SHAPE))
        yield alone("10 of 100,000 by a model", 1)
        callers(worker.address, 1, 0, True)
        for rankers in 0, FLOOD:
            (ranks, _), (times, selections) = callers(worker.address, seconds, rankers, True)
            name = f"/v1/select beside {rankers} callers who rank"
            note = f"{spread(times)}; {len(ranks) / seconds:,.0f} rankings a second"
            yield Figure(f"{name}: p99", np.quantile(times, 0.99), "ms", note=note)
            late = sum("reason" in selection for selection in selections)
            yield Figure("  past the deadline", late, "selections", at_most=0)


PARTS = {"rank": rank}
