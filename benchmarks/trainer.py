"""The trainer at size, on a real Kafka and Redis of its own.

python -m benchmarks.trainer intake  [--rows 10000000]  # outcomes a CPU second, memory, idle CPU
python -m benchmarks.trainer retrain [--rows 10000000] [--users 1000000]  # from the table
python -m benchmarks.trainer latency [--rows 10000000]  # the selector's p99; wants a quiet machine
python -m benchmarks.trainer coat DATA                  # DATA/coat/train.csv, import to selection
"""

import argparse
import asyncio
import contextlib
import os
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import confluent_kafka
import msgspec
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc

from tests.support.service import Service, eventually
from upperhand import local
from upperhand.admin.models import history_of, retrain
from upperhand.log import SCHEMA, outcomes_of, read_log, segments
from upperhand.runtime.clock import milliseconds
from upperhand.runtime.user_keys import user_keys
from upperhand.streaming.clients import KafkaClients
from upperhand.streaming.publisher import Publisher, RecordSet, spread_of

ARMS = [f"arm-{number}" for number in range(100)]
SHOP = {"shop": {"arms": ARMS, "count_on": "selection", "window": "10s", "retrain_every": "9d"}}
AT_ONCE = 200_000


def clicks(rows, users, holdout=0.0):
    """Tables of outcomes with 32-digit ids. Eight kinds of user click their own arms more often."""
    rng = np.random.default_rng(0)
    names = [f"user-{number}" for number in range(users)]
    keys, names = user_keys(names), pa.array(names)
    for start in range(0, rows, AT_ONCE):
        count = min(AT_ONCE, rows - start)
        user, arm = rng.integers(users, size=count), rng.integers(100, size=count, dtype=np.int32)
        digits = pa.py_buffer(rng.bytes(16 * count).hex().encode())
        ids = pa.Array.from_buffers(pa.binary(32), count, [None, digits])
        given = {
            "id": ids.cast(pa.binary()).cast(pa.string()),
            "arm": pa.DictionaryArray.from_arrays(arm, ARMS),
            "reward": (rng.random(count) < np.where(user % 8 == arm % 8, 0.2, 0.03)) * 1.0,
            # Decisions close a little out of order.
            "time": 1_700_000_000_000 + start + np.arange(count) + rng.integers(200, size=count),
            "user": names.take(user),
            "propensity": rng.uniform(0.001, 0.1, 100)[arm],
            "policy": pc.dictionary_encode(pa.repeat("ucb", count)),
            "eligible": np.full(count, 100, np.int32),
            "identity": rng.integers(2**64, size=count, dtype=np.uint64),
            "user_key": keys[user],
            "entered": np.full(count, milliseconds()),
            "holdout": user < holdout * users,
        } | dict.fromkeys(["imported", "unprompted"], np.zeros(count, bool))
        yield pa.table([given.get(f.name, pa.nulls(count, f.type)) for f in SCHEMA], schema=SCHEMA)


async def fill_changelog(config, rows, users, holdout=0.0):
    size = 0
    async with Publisher(config) as publisher:
        for table in clicks(rows, users, holdout):
            found = {segment.key: value for segment, value in segments.encode("shop", table, 0)}
            values, spread = list(found.values()), spread_of(b"shop")
            await publisher.publish(
                [RecordSet(config.topics.log, values, list(found), spread=spread)]
            )
            size += sum(map(len, values))
    print(f"{rows:,} outcomes of {users:,} users take {size / rows:.0f} bytes each", flush=True)


async def send_outcomes(config, values):
    async with Publisher(config) as publisher:
        await publisher.publish([RecordSet.keyed(config.topics.outcomes, b"shop", values)])


def cpu(process):
    return sum(process.cpu_times()[:2])


def megabytes(process):
    return round(process.memory_info().rss / 1e6)


def intake(service, arguments):
    """The same outcomes go again and again, since only reading drops repeats."""
    [table] = clicks(AT_ONCE, 1_000_000)
    values = list(map(msgspec.json.encode, outcomes_of("shop", table)))
    trainer = service.start("trainer")
    process, config = psutil.Process(trainer.pid), service.config
    # After this run, no other is due during the measurement.
    asyncio.run(retrain(KafkaClients(config), "shop", wait=True))
    sent, memory, started = 0, [], cpu(process)
    for _ in range(10):
        for _ in range(max(1, arguments.rows // 10 // AT_ONCE)):
            asyncio.run(send_outcomes(config, values))
            sent += len(values)
        eventually(lambda: trainer.metric("upperhand_logged_outcomes_total") >= sent, 600, 0.5)  # noqa: B023
        memory.append(megabytes(process))
    print(f"{sent:,} outcomes at {sent / (cpu(process) - started):,.0f} a CPU second")
    print(f"memory after each tenth, MB: {memory}")
    time.sleep(10)
    started = cpu(process)
    time.sleep(30)
    print(f"idle: {(cpu(process) - started) / 30:.2%} of a core")


def retraining(service, arguments):
    config = service.config
    asyncio.run(fill_changelog(config, arguments.rows, arguments.users))
    if arguments.rows <= 10_000_000:
        started, wall = time.process_time(), time.monotonic()
        asyncio.run(
            read_log(KafkaClients(config), "shop", ["time", "arm", "reward", "user_key", "holdout"])
        )
        spent = f"{time.process_time() - started:.1f} CPU s, {time.monotonic() - wall:.1f} s"
        print(f"a command reads five columns from Kafka: {spent}", flush=True)

    started, trainer = time.monotonic(), service.start("trainer")
    process = psutil.Process(trainer.pid)
    [child] = eventually(process.children, 3600)
    restored = cpu(process)
    spent = f"{restored:.1f} CPU s, {time.monotonic() - started:.0f} s"
    print(f"start, and restore the table: {spent}, {megabytes(process)} MB", flush=True)
    started, peak = time.monotonic(), 0
    with contextlib.suppress(psutil.NoSuchProcess):
        while True:
            peak = max(peak, megabytes(child) + megabytes(process))
            time.sleep(0.05)
    spent = (
        f"{sum(process.cpu_times()[:4]) - restored:.0f} CPU s, {time.monotonic() - started:.0f} s"
    )
    print(f"retrain and publish: {spent}, peak {peak / 1000:.2f} GB with the trainer")
    print(asyncio.run(history_of(KafkaClients(config), "shop")).run.findings)


def latency(service, arguments):
    """Request to selection through Kafka, by the broker's own timestamps on both."""
    config, cores = service.config, sorted(os.sched_getaffinity(0))
    asyncio.run(fill_changelog(config, arguments.rows, arguments.users))
    trainer = service.start("trainer")
    asyncio.run(retrain(KafkaClients(config), "shop", wait=True))
    selector = service.start("selector")
    for worker, allowed in (selector, cores[:1]), (trainer, cores[1:]):
        for thread in psutil.Process(worker.pid).threads():
            os.sched_setaffinity(thread.id, allowed)
    asked, done = {}, threading.Event()
    load = threading.Thread(target=ask, args=(service, arguments, asked, done))
    load.start()
    time.sleep(15)
    marks = [milliseconds()]
    time.sleep(20)
    marks.append(milliseconds())
    version = asyncio.run(retrain(KafkaClients(config), "shop", wait=True)).serving
    eventually(lambda: selector.metric("upperhand_serving_model") == version, every=1)
    marks += [milliseconds() - 4000, milliseconds() + 2000]
    time.sleep(2)
    done.set()
    load.join()
    records = service.records("selections", len(asked), timeout=600)
    start = np.array([asked[msgspec.json.decode(record.value())["id"]] for record in records])
    delay = np.array([record.timestamp()[1] for record in records]) - start
    for index, phase in enumerate(["usual", "retraining", "switch"]):
        within = delay[(start >= marks[index]) & (start < marks[index + 1])]
        p50, p99 = np.percentile(within, [50, 99])
        print(f"{phase}: p50 {p50:.0f} ms, p99 {p99:.0f} ms over {len(within):,} requests")


def ask(service, arguments, asked, done):
    def note(_, message):
        asked[message.key().decode()] = message.timestamp()[1]

    producer = confluent_kafka.Producer({"bootstrap.servers": service.broker, "linger.ms": 1})
    started, sent = time.monotonic(), 0
    while not done.wait(0.002):
        while sent < (time.monotonic() - started) * arguments.rate:
            user = f"user-{sent * 7919 % arguments.users}"
            value = msgspec.json.encode({"experiment": "shop", "id": str(sent), "user": user})
            producer.produce(service.topic("requests"), value, str(sent), on_delivery=note)
            sent += 1
        producer.poll(0)
    producer.flush()


def coat(service, arguments):
    ratings = {"count_on": "selection", "reward_type": "rating", "min": 1, "max": 5}
    service.settings["experiments"] = {"coat": ratings | {"retrain_every": "5s"}}
    service.save()
    worker = service.start(None)
    print(service.command("import", "coat", arguments.data / "coat/train.csv").stdout, end="")
    started = time.monotonic()
    version = eventually(lambda: worker.metric("upperhand_serving_model"), 300)
    print(f"version {version:.0f} serves {time.monotonic() - started:.0f} s after the import")
    print(service.command("models", "list", "coat").stdout, end="")
    requests = [{"experiment": "coat", "id": str(n), "user": str(n % 290)} for n in range(5800)]
    selections = service.select(requests)
    print("selections by model version:", dict(Counter(s.get("model") for s in selections)))
    arms = np.array([s["arm"] for s in selections]).reshape(20, 290)
    same_user, other_user = arms[1:] == arms[:-1], arms[1:] == np.roll(arms[:-1], 1, axis=1)
    print(
        f"two selections agree {same_user.mean():.1%} of the time for one user, "
        f"and {other_user.mean():.1%} for two"
    )


def main():
    parts = {"intake": intake, "retrain": retraining, "latency": latency, "coat": coat}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--users", type=int, default=1_000_000)
    parser.add_argument("--rate", type=int, default=2000, help="requests a second")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        local.Kafka() as kafka,
        local.Redis() as redis,
        Service(folder, kafka.address, redis.url, SHOP) as service,
    ):
        service.create_topics()
        parts[arguments.part](service, arguments)


if __name__ == "__main__":
    main()
