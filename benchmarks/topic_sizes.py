"""The bytes that one decision leaves on each topic: python -m benchmarks.topic_sizes

Each decision has a UUID, a user and an impression, and one in twenty is clicked. The producer does
not compress, and sends what it has twenty times a second.
"""

import argparse
import contextlib
import random
import sys
import tempfile
import time
import uuid

from tests.support import Service
from upperhand import local

EXPERIMENTS = {"banner": {"arms": list("abcd"), "count_on": "impression", "window": "2s"}}
TOPICS = "requests", "impressions", "rewards", "selections", "outcomes"
TICK = 0.05


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rates", type=int, nargs="+", default=[20, 2000], help="decisions a second"
    )
    parser.add_argument("--seconds", type=int, default=15)
    options = parser.parse_args()
    print(f"| Decisions a second | {' | '.join(f'`{topic}`' for topic in TOPICS)} |")
    print("|--:" * (len(TOPICS) + 1) + "|")
    with local.Kafka() as kafka, local.Redis() as redis, tempfile.TemporaryDirectory() as folder:
        for rate in options.rates:
            settings = {"kafka": {"partitions": 4}}
            service = Service(folder, kafka.address, redis.url, EXPERIMENTS, **settings)
            with contextlib.redirect_stdout(sys.stderr), service:
                count = run(service, rate, options.seconds)
            sizes = [f"{size(kafka, service.topic(topic)) / count:.0f}" for topic in TOPICS]
            print(f"| {rate:,} | {' | '.join(sizes)} |", flush=True)


def run(service, rate, seconds):
    """Returns the number of decisions, once they have all closed."""
    service.start()
    draw, count = random.Random(0), 0
    for _ in range(int(seconds / TICK)):
        due = time.monotonic() + TICK
        ids = [str(uuid.UUID(int=draw.getrandbits(128))) for _ in range(round(rate * TICK))]
        decisions = [{"experiment": "banner", "id": id} for id in ids]
        service.send("requests", [d | {"user": f"u{draw.randrange(10**6)}"} for d in decisions])
        service.send("impressions", decisions)
        service.send("rewards", [d for d in decisions if draw.random() < 0.05])
        count += len(ids)
        time.sleep(max(due - time.monotonic(), 0))
    service.records("outcomes", count)
    return count


def size(kafka, topic):
    return sum(file.stat().st_size for file in kafka.folder.glob(f"data/{topic}-*/*.log"))


if __name__ == "__main__":
    main()
