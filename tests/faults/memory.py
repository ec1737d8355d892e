"""Shows that memory levels off at ten times the load and length: `make memory`."""

import argparse
import os
import subprocess
import tempfile
import time
import uuid
from subprocess import DEVNULL

import confluent_kafka
import redis

from tests.faults.stage import own_redis
from tests.support import Service, eventually
from tests.support.service import UPPERHAND
from upperhand import local

MEGABYTE = 1e6
LONG = 20
NOTES = []


def predicted(open_decisions, clicked):
    """The formula in docs/guarantees.md, for ids of 36 characters and users of 12."""
    return 5e6 + open_decisions * (90 + 0.6 * (36 + 12) + 60 * clicked)


def send(service, producer, count, shown, clicked):
    topics = [service.topic(name) for name in ("requests", "impressions", "rewards")]
    for n in range(count):
        id_ = str(uuid.uuid4())
        message = f'{{"experiment":"banner","id":"{id_}"'
        producer.produce(topics[0], f'{message},"user":"user-{int(id_[:4], 16):07}"}}')
        for topic, share in (topics[1], shown), (topics[2], clicked):
            if n < share * count:
                producer.produce(topic, message + "}")
    producer.poll(0)


def run(kafka, rate, window, windows, shown, clicked):
    banner = {"arms": list("abcd"), "count_on": "impression", "window": f"{window}s"}
    with (
        tempfile.TemporaryDirectory() as folder,
        own_redis() as server,
        Service(folder, kafka.address, server.url, {"banner": banner}) as service,
    ):
        selector, trainer = service.start("selector"), service.start("trainer")
        producer = confluent_kafka.Producer(
            {"bootstrap.servers": kafka.address, "queue.buffering.max.messages": 0, "log_level": 0}
        )
        started, sent = time.monotonic(), 0
        for passed in range(1, windows + 1):
            while (elapsed := time.monotonic() - started) < passed * window:
                count = int(elapsed * rate) - sent
                send(service, producer, count, shown, clicked)
                sent += count
                time.sleep(0.1)
            if passed in (2, windows) or passed % 5 == 0:
                still_open = service.status("banner")["open"]
                sizes = (
                    selector.metric("upperhand_redis_memory_bytes"),
                    predicted(still_open, clicked),
                    *(
                        w.metric("upperhand_process_resident_memory_bytes")
                        for w in (selector, trainer)
                    ),
                )
                cells = f"{rate:,}", f"{clicked:.0%}", passed, f"{sent:,}", f"{still_open:,}"
                cells += tuple(f"{size / MEGABYTE:.0f}" for size in sizes)
                print("|", " | ".join(map(str, cells)), "|", flush=True)
        producer.flush()
        if windows >= LONG:
            rebuild(service, selector)
        while service.workers:  # or the service would print their logs
            service.workers.pop().stop()


def rebuild(service, selector):
    eventually(lambda: not service.status("banner")["open"], timeout=300)
    time.sleep(10)  # for a checkpoint
    selector.stop()
    before, started = _counts(service), time.monotonic()
    with redis.Redis.from_url(service.settings["redis"]["url"]) as client:
        client.flushall()
    command = subprocess.Popen(
        [*UPPERHAND, "rebuild", "--config", service.path], stdout=DEVNULL, stderr=DEVNULL
    )
    _, status, used = os.wait4(command.pid, 0)
    assert status == 0
    assert _counts(service) == before
    NOTES.append(
        f"Rebuilt {service.total('banner', 'selections'):,} decisions exactly in "
        f"{time.monotonic() - started:.0f} s ({used.ru_utime + used.ru_stime:.0f} s of CPU) and "
        f"{used.ru_maxrss * 1024 / MEGABYTE:.0f} MB."
    )


def _counts(service):
    return [
        [arm[key] for key in ("selections", "pulls", "reward_sum")]
        for arm in service.status("banner")["arms"].values()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=1000, help="the usual requests a second")
    parser.add_argument("--window", type=int, default=10, help="seconds")
    options = parser.parse_args()
    print(
        "| Requests a second | Clicked | Windows | Sent | Open | Redis, MB | Formula, MB ", end=""
    )
    print("| Selector, MB | Trainer, MB |\n" + "|--:" * 9 + "|")
    with local.Kafka() as kafka:
        run(kafka, options.rate, options.window, 2, shown=0.9, clicked=0.05)
        run(kafka, 10 * options.rate, options.window, LONG, shown=0.9, clicked=0.05)
        run(kafka, 10 * options.rate, options.window, 2, shown=1, clicked=1)
        run(kafka, 10 * options.rate, options.window, 4, shown=0, clicked=0)
    print(*NOTES)


if __name__ == "__main__":
    main()
