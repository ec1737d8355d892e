"""Shows that memory levels off at ten times the load and length: `make memory`."""

import argparse
import tempfile
import time
import uuid

import confluent_kafka

from tests.faults.stage import own_redis
from tests.support import Service
from upperhand import local

MEGABYTE = 1e6


def predicted(open_decisions, clicked):
    """The formula in docs/guarantees.md, for ids of 36 characters and users of 12."""
    return 12e6 + open_decisions * (100 + 36 + 12 + 100 * clicked)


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
            {"bootstrap.servers": kafka.address, "queue.buffering.max.messages": 0}
        )
        started, sent = time.monotonic(), 0
        for passed in range(1, windows + 1):
            while (elapsed := time.monotonic() - started) < passed * window:
                count = int(elapsed * rate) - sent
                send(service, producer, count, shown, clicked)
                sent += count
                time.sleep(0.1)
            if passed == windows or passed % max(windows // 5, 1) == 0 or passed == 2:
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=1000, help="the usual requests a second")
    parser.add_argument("--window", type=int, default=15, help="seconds")
    options = parser.parse_args()
    print(
        "| Requests a second | Clicked | Windows | Sent | Open | Redis, MB | Formula, MB ", end=""
    )
    print("| Selector, MB | Trainer, MB |\n" + "|--:" * 9 + "|")
    with local.Kafka() as kafka:
        run(kafka, options.rate, options.window, 2, shown=0.9, clicked=0.05)
        run(kafka, 10 * options.rate, options.window, 20, shown=0.9, clicked=0.05)
        run(kafka, 10 * options.rate, options.window, 2, shown=1, clicked=1)
        run(kafka, 10 * options.rate, options.window, 4, shown=0, clicked=0)


if __name__ == "__main__":
    main()
