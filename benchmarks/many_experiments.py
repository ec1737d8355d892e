"""Thousands of experiments from one template, through real selectors, Kafka and Redis.

python -m benchmarks.many_experiments headlines PACKAGES_CSV | archive | scrape
"""

import argparse
import asyncio
import csv
import itertools
import threading
import time
from collections import Counter, defaultdict
from pathlib import Path

import msgspec
import numpy as np
import psutil
import redis

from benchmarks.service import rig
from tests.support import eventually
from upperhand.config import Http
from upperhand.reports.status import read_status
from upperhand.store.connection import Store

TOLERANCE = 0.05
_ids = itertools.count()


def service_with(broker, metric_experiments=0, **template):
    """By default no experiment has series, so that watching the run costs next to nothing."""
    templates = {"test-*": {"count_on": "impression"} | template}
    http = {"metric_experiments": metric_experiments}
    return rig.Rig(broker).service({}, partitions=2, templates=templates, http=http)


def all_status(service):
    async def read():
        async with Store(config := service.config) as store:
            return (await read_status(config, store))["experiments"]

    return asyncio.run(read())


class Visitors:
    """Sends requests through Kafka, and reads their selections."""

    def __init__(self, service, consumer):
        self._service, self._consumer = service, consumer
        self._producer = service.producer(**{"linger.ms": 20, "compression.type": "lz4"})

    def send(self, topic, messages):
        for number, first in enumerate(range(0, len(messages), 500)):
            value = msgspec.json.encode(messages[first : first + 500])
            self._producer.produce(self._service.topic(topic), value, partition=number % 2)
        assert self._producer.flush(120) == 0

    def select(self, requests):
        self.send("requests", requests)
        wanted, found = {str(request["id"]) for request in requests}, {}
        while len(found) < len(wanted):
            records = self._consumer.consume(len(wanted) - len(found), 120)
            assert records, "no selections came"
            for selection in (msgspec.json.decode(record.value()) for record in records):
                if selection["id"] in wanted:
                    found[selection["id"]] = selection
        return list(found.values())


def headline_tests(path, count, rng):
    """Every second test, since the policy's constants were chosen on the others."""
    tests = defaultdict(list)
    with path.open() as file:
        for row in csv.DictReader(file):
            if row["suspect"] == "0":
                tests[row["test_id"]].append((int(row["clicks"]), int(row["impressions"])))
    half = [arms for _, arms in sorted(tests.items()) if len(arms) > 1][1::2]
    chosen = [rng.permutation(half[at]) for at in rng.permutation(len(half))[:count]]
    return {f"test-{n}": arms[:, 0] / arms[:, 1] for n, arms in enumerate(chosen)}


def headlines(broker, options):
    """Each test gets the same traffic until it concludes, with its real click rates."""
    rng = np.random.default_rng(0)
    rates = headline_tests(options.packages, options.count or 1000, rng)
    arms = {name: [str(arm) for arm in range(len(own))] for name, own in rates.items()}
    pulls, clicks, running = Counter(), Counter(), list(rates)
    template = {"count_on": "selection", "conclude_within": TOLERANCE, "window": "60s"}
    with service_with(broker, **template) as service, service.consumer("selections") as consumer:
        workers = [service.start(), service.start()]
        visitors = Visitors(service, consumer)
        for sent in range(0, options.pulls, options.batch):
            ended = set()
            for first in range(0, len(running), 100):
                requests = [
                    {"experiment": name, "id": next(_ids)} | ({} if sent else {"arms": arms[name]})
                    for name in running[first : first + 100]
                    for _ in range(options.batch)
                ]
                rewards = []
                for s, luck in zip(
                    visitors.select(requests), rng.random(len(requests)), strict=True
                ):
                    if s.get("reason") == "concluded":
                        ended.add(s["experiment"])
                        continue
                    pulls[key := (s["experiment"], s["arm"])] += 1
                    if luck < rates[s["experiment"]][int(s["arm"])]:
                        clicks[key] += 1
                        rewards.append({"experiment": s["experiment"], "id": s["id"]})
                visitors.send("rewards", rewards)
            running = [name for name in running if name not in ended]
            print(f"{pulls.total():,} pulls, {len(running)} running", flush=True)
        eventually(lambda: service.length("outcomes") >= pulls.total(), 900, 5)
        time.sleep(10)  # for the rule's last looks
        status, cpu = all_status(service), rig.cpu_seconds(*(w.pid for w in workers))
        outcomes = service.length("outcomes")

    counted = {
        (name, arm): (own["selections"], own["pulls"], own["reward_sum"])
        for name, experiment in status.items()
        for arm, own in experiment["arms"].items()
    }
    keys = counted.keys() | pulls.keys()
    wrong = sum(counted.get(key) != (pulls[key], pulls[key], clicks[key]) for key in keys)
    winners = {name: int(own["winner"]) for name, own in status.items() if own["winner"]}
    poor = sum(rates[n][arm] < (1 - TOLERANCE) * rates[n].max() for n, arm in winners.items())
    print(f"\n{len(status):,} tests, {pulls.total():,} pulls, {clicks.total():,} clicks")
    print(f"{wrong} of {len(keys):,} arms have a wrong count; {outcomes:,} outcome records")
    print(f"{len(winners)} concluded by rule, {poor} with a winner over 5% below the best")
    print(f"The selectors took {cpu:.0f} CPU s")


def archive(broker, options):
    """Experiments are made in waves, each with 4 arms and 4 decisions, and archived by rule."""
    total, wave, names = options.count or 100_000, 2500, (f"test-{n}" for n in itertools.count())
    print("| Archived | Redis, MB | Selector, MB | After a start, MB | Start, CPU s |")
    print("|--:|--:|--:|--:|--:|")
    template = {"window": "1s", "archive_after": "2s", "count_on": "selection"}
    with service_with(broker, **template) as service, service.consumer("selections") as consumer:
        worker, visitors = service.start(), Visitors(service, consumer)
        marks = {0, total // 10, total // 4, total // 2, total}
        for made in range(0, total + 1, wave):
            if made in marks:
                worker = _measure(service, worker, made)
            if made < total:
                started = time.monotonic()
                requests = [
                    {"experiment": name, "id": next(_ids), "arms": list("abcd")}
                    for name in itertools.islice(names, wave)
                    for _ in range(4)
                ]
                selections = visitors.select(requests)
                visitors.send(
                    "rewards",
                    [{"experiment": s["experiment"], "id": s["id"]} for s in selections[::3]],
                )
                eventually(
                    lambda own=worker: not own.metric("upperhand_experiments", state="running"),
                    600,
                    2,
                )
                # The limit on creations, with a tenth to spare.
                time.sleep(max(started + wave / 90 - time.monotonic(), 0))


def _measure(service, worker, made):
    """Returns the selector that takes this one's place."""
    client, process = redis.Redis.from_url(service.redis.url), psutil.Process(worker.pid)
    eventually(lambda: worker.metric("upperhand_experiments", state="archived") == made, 600, 2)
    eventually(lambda: not list(client.scan_iter("*:arms:*", count=10_000)), 600, 2)
    time.sleep(11)  # The selector compacts, and returns free memory, every ten seconds.
    used, running = client.info("memory")["used_memory"], process.memory_info().rss
    if made:
        service.workers.remove(worker)
        worker.stop()
        worker = service.start()
    cpu, fresh = rig.cpu_seconds(worker.pid), psutil.Process(worker.pid).memory_info().rss
    sizes = " | ".join(f"{size / 1e6:.1f}" for size in (used, running, fresh))
    print(f"| {made:,} | {sizes} | {cpu:.1f} |", flush=True)
    return worker


def scrape(broker, options):
    """Selections go on over HTTP, across all the experiments, with and without scrapes."""
    count, rng = options.count or 5000, np.random.default_rng(0)
    with (
        service_with(broker, Http().metric_experiments) as service,
        service.consumer("selections") as consumer,
    ):
        worker, visitors = service.start(), Visitors(service, consumer)
        requests = [
            {"experiment": f"test-{n}", "id": next(_ids), "arms": list("abcde")}
            for n in range(count)
            for _ in range(20)
        ]
        shown = [{"experiment": s["experiment"], "id": s["id"]} for s in visitors.select(requests)]
        visitors.send("impressions", shown)
        visitors.send("rewards", shown[::9])
        rig.settle(worker.pid)
        print(
            f"Idle with {count:,} running: {rig.cores_used(10, worker.pid):.1%} of a core, ", end=""
        )
        print(f"{psutil.Process(worker.pid).memory_info().rss / 1e6:.0f} MB")
        before = rig.cpu_seconds(worker.pid)
        sizes = [len(worker.call("/metrics")[1]) for _ in range(10)]
        cpu = (rig.cpu_seconds(worker.pid) - before) / 10
        print(f"A scrape: {cpu:.2f} CPU s, {max(sizes) / 1e6:.2f} MB")

        for scraping in False, True:
            scrapes, selections, late, until = [], [], 0, time.monotonic() + 30

            def keep_scraping(scrapes=scrapes, until=until):
                while time.monotonic() < until:
                    scrapes.append(_timed(worker, "/metrics")[0])
                    time.sleep(1)

            scraper = threading.Thread(target=keep_scraping if scraping else None)
            scraper.start()
            while time.monotonic() < until:
                request = {"experiment": f"test-{rng.integers(count)}", "id": next(_ids)}
                seconds, selection = _timed(worker, "/v1/select", request)
                selections.append(seconds)
                late += "reason" in selection or seconds > service.config.http.deadline
                time.sleep(0.01)
            scraper.join()
            p99, worst = 1000 * np.quantile(selections, [0.99, 1])
            print(f"{len(scrapes)} scrapes, the longest {max(scrapes, default=0):.2f} s; ", end="")
            print(
                f"{len(selections):,} selections, {late} late; p99 {p99:.0f} ms, most {worst:.0f}"
            )


def _timed(worker, *call):
    started = time.monotonic()
    status, answer = worker.call(*call)
    assert status == 200, answer
    return time.monotonic() - started, answer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    runs = {run.__name__: run for run in (headlines, archive, scrape)}
    parser.add_argument("run", choices=runs)
    parser.add_argument("packages", nargs="?", type=Path, help="the Upworthy archive's counts")
    parser.add_argument("--count", type=int, help="of experiments")
    parser.add_argument("--pulls", type=int, default=5000, help="of each headline test, at most")
    parser.add_argument("--batch", type=int, default=500, help="requests to a test at a time")
    options = parser.parse_args()
    with rig.broker() as broker:
        runs[options.run](broker, options)


if __name__ == "__main__":
    main()
