"""Steady traffic: how soon a request is answered, at what cost, and how soon a reward tells."""

import gc
import http.client
import os
import time
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from unittest import mock

import msgspec
import numpy as np

from benchmarks.service import contenders
from benchmarks.service.backlog import WINDOW
from benchmarks.service.figures import Figure, expect
from benchmarks.service.rig import cpu_seconds, settle
from benchmarks.service.traffic import Shape, encode
from tests.support.service import eventually

SECONDS = 10
# Not timed: long enough for decisions to be closing as fast as they open.
LEAD_IN = WINDOW + 1
TRIALS = 200


@dataclass(frozen=True)
class Steady:
    delays: np.ndarray
    """In milliseconds, from the moment at which each request was due."""
    worker: float
    redis: float

    def percentile(self, share):
        return float(np.percentile(self.delays, share))

    def __str__(self):
        p50, p99 = self.percentile(50), self.percentile(99)
        redis = f" + Redis {self.redis:.0%}" if self.redis >= 0.005 else ""
        return f"p50 {p50:.1f} ms, p99 {p99:.1f} ms, CPU {self.worker:.0%}{redis}"


def steady(rig, start, rate, linger, profile=None):
    """The caller's `linger`, in milliseconds, is part of every delay."""
    shape, skipped = Shape(), rate * LEAD_IN
    count = skipped + round(rate * rig.seconds(SECONDS))
    records = [shape.record("request", d) for d in islice(shape.decisions(), count)]
    place = {key.encode(): number for number, (_, _, key) in enumerate(records)}
    answered = [np.nan] * count
    with (
        rig.service(shape.settings(WINDOW)) as service,
        start(service) as pids,
        service.consumer("selections") as consumer,
    ):
        producer, topic = service.producer(**{"linger.ms": linger}), service.topic("requests")
        service.send("requests", [{"experiment": "banner", "id": "first"}], producer)
        expect("first selections", len(consumer.consume(1, 60)), 1)
        settle(*pids)
        gc.collect()
        parts, sent, waiting, before = (pids, [service.redis.pid]), 0, count, None
        with contenders.profiling(pids[0], profile):
            started = time.perf_counter()
            due = (started + np.arange(count) / rate).tolist()
            while waiting and (now := time.perf_counter()) < due[-1] + 60:
                if before is None and sent >= skipped:
                    before, timed_from = np.array([_own_cpu(part) for part in parts]), now
                while sent < count and due[sent] <= now:
                    producer.produce(topic, *records[sent][1:])
                    sent += 1
                if (first := consumer.poll(0.001)) is not None:
                    batch, now = [first, *consumer.consume(10_000, 0)], time.perf_counter()
                    waiting -= len(batch)
                    for record in batch:
                        answered[place[record.key()]] = now
            used = (np.array([_own_cpu(part) for part in parts]) - before) / (now - timed_from)
    delays = 1000 * (np.array(answered) - due)
    expect("unanswered requests", np.isnan(delays).sum(), 0)
    return Steady(delays[skipped:], *used.tolist())


def _own_cpu(pids):
    return cpu_seconds(*pids, children=False)


def _side_by_side(rig, name, rate, linger):
    """The bare client is run with its library's linger, and with none, which costs more CPU."""
    ours = steady(rig, contenders.upperhand(profile=rig.profile), rate, linger, rig.profile)
    bare = steady(rig, contenders.peer("bare"), rate, linger)
    eager = steady(rig, contenders.peer("bare", linger=0), rate, linger)
    runs = {"Upperhand": ours, "bare client": bare, "bare client with no linger": eager}
    figures = [
        Figure(f"{name}: {who}", run.percentile(50), "ms", note=str(run))
        for who, run in runs.items()
    ]
    return ours, bare, figures


def _answering(name, rate, linger, rig):
    ours, bare, figures = _side_by_side(rig, name, rate, linger)
    yield from figures
    for share in 50, 99:
        ratio = ours.percentile(share) / bare.percentile(share)
        note = f"the caller's linger of {linger} ms is in both"
        yield Figure(f"  p{share} over the bare client's", ratio, "times", at_most=1.5, note=note)
    if rate >= 1000:
        first, last = (float(np.median(part)) for part in (ours.delays[:rate], ours.delays[-rate:]))
        note = f"p50 {first:.0f} ms in the first; all {len(ours.delays):,} were answered"
        yield Figure("  keeps up: p50 in the last second", last, "ms", at_most=250, note=note)


def steady_cpu(rig):
    ours, bare, figures = _side_by_side(rig, "2,000 requests/s", 2000, 5)
    yield from figures
    ratio = (ours.worker + ours.redis) / bare.worker
    note = f"Redis and closing included; the worker alone: {ours.worker / bare.worker:.2f}"
    yield Figure("  CPU over the bare client's", ratio, "times", at_most=1.5, note=note)
    with mock.patch.dict(os.environ, UPPERHAND_KAFKA__FETCH_WAIT="0.005s"):
        slow = steady(rig, contenders.upperhand(), 2000, 5)
    ratio = (slow.worker + slow.redis) / bare.worker
    yield Figure('  the same with fetch_wait = "0.005s"', ratio, "times", note=str(slow))


def reward_delay(rig):
    """Each trial is an experiment whose choice one click reverses.

    Of two selectors, one is asked over HTTP, so about half of the rewards are read by the other.
    """
    arms = [{"name": "usual", "unit_reward": 1e6}, {"name": "jackpot", "unit_reward": 1e12}]
    experiment = {"arms": arms, "count_on": "impression", "policy": "ucb1"}
    names = [f"trial-{number}" for number in range(max(round(TRIALS * min(rig.scale, 1)), 20))]
    with (
        rig.service(dict.fromkeys(names, experiment)) as service,
        contenders.upperhand(selectors=2)(service) as pids,
        closing(http.client.HTTPConnection(service.workers[0].address, timeout=30)) as connection,
    ):
        shown = [{"experiment": n, "id": a["name"], "arm": a["name"]} for n in names for a in arms]
        service.send("impressions", shown)
        service.send("rewards", [{"experiment": name, "id": "usual"} for name in names])
        eventually(lambda: all(service.total(name, "reward_sum") for name in names[::10]))
        settle(*pids)
        producer, delays = service.producer(), []

        def selected(name):
            request = encode({"experiment": name, "id": time.perf_counter_ns()})
            connection.request("POST", "/v1/select", request)
            return msgspec.json.decode(connection.getresponse().read())["arm"]

        for name in names:
            expect("arms before the reward", {selected(name) for _ in range(3)}, {"usual"})
            reward, sent = encode({"experiment": name, "id": "jackpot"}), time.perf_counter()
            producer.produce(service.topic("rewards"), reward, name)
            while selected(name) != "jackpot":
                expect("a reward unseen after 30 s", time.perf_counter() - sent > 30, False)
                time.sleep(0.002)
            delays.append(1000 * (time.perf_counter() - sent))
    p50, p99 = np.percentile(delays, [50, 99]).tolist()
    note = f"p50 {p50:.0f} ms; {len(delays)} rewards, two selectors"
    yield Figure("Reward sent to a changed selection, p99", p99, "ms", at_most=100, note=note)


PARTS = {
    "quiet": partial(_answering, "40 requests/s", 40, 0),
    "busy": partial(_answering, "10,000 requests/s", 10_000, 5),
    "steady-cpu": steady_cpu,
    "reward": reward_delay,
}
