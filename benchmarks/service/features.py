"""What sticky users, context and slates cost, beside plain decisions."""

import asyncio
from itertools import islice

import redis

from benchmarks.service.backlog import drain
from benchmarks.service.figures import Figure, expect
from benchmarks.service.throughput import RATE, VARIANT_DECISIONS, plain
from benchmarks.service.traffic import STEP, Shape, held_back
from tests.support.service import eventually
from upperhand.store.connection import Store
from upperhand.store.ledger import USERS

STICKY_USERS = 100_000


def _of_plain(name, cost, rig, at_least):
    note = f"{cost.rate:,.0f} {RATE}; {cost}"
    return Figure(name, cost.rate / plain(rig).rate, "of plain", at_least, note=note)


def users(rig):
    count = rig.count(VARIANT_DECISIONS)
    cost = drain(rig, Shape(by_user=True, users=count // 2), count)
    yield _of_plain("sticky arms and rewards by user; most users return", cost, rig, 0.5)


def context(rig):
    cost = drain(rig, Shape(features=16), rig.count(VARIANT_DECISIONS))
    yield _of_plain("16 features of context, with no model yet", cost, rig, 0.4)


def slates(rig):
    shape = Shape(arms=2000, slate=5)
    cost = drain(rig, shape, rig.count(VARIANT_DECISIONS / 2))
    places = shape.slate * cost.rate / plain(rig).rate
    yield Figure("places in slates of 5 from 2,000 arms", places, "of plain", 1, note=str(cost))


def sticky_memory(rig):
    shape, count = Shape(by_user=True, users=10**12, uuid_users=True), rig.count(STICKY_USERS)
    with rig.service(shape.settings(1)) as service:
        worker, key = service.start(), asyncio.run(_users_key(service.config))
        with redis.Redis.from_url(service.redis.url) as client:
            before = _memory_once_closed(service, client, shape, STEP, seed=1)
            each = (_memory_once_closed(service, client, shape, count, seed=0) - before) / count
            expect("stored users", client.hlen(key), count + STEP)
            yield Figure(
                "Redis, a sticky user", each, "bytes", at_most=100, note=f"{count:,} users"
            )

            worker.stop()
            service.settings["experiments"]["banner"]["sticky"] = "1s"
            service.save()
            client.delete(key)
            service.start()
            _memory_once_closed(service, client, shape, count, seed=2)
            eventually(lambda: not client.exists(key), timeout=600, every=1)
            yield Figure("  users left after they expired", client.hlen(key), at_most=0)


async def _users_key(config):
    async with Store(config) as store:
        return store.key(USERS)


def _memory_once_closed(service, client, shape, count, seed):
    outcomes = service.length("outcomes") + count
    with held_back(service, shape.interleaved(islice(shape.decisions(seed), count))):
        pass
    eventually(lambda: service.length("outcomes") >= outcomes, timeout=600, every=0.5)
    eventually(lambda: not any(client.scan_iter("*:outbox")), timeout=60)
    used = client.info("memory")
    return used["used_memory"] - used["mem_clients_normal"]


PARTS = {"users": users, "context": context, "slates": slates, "sticky-memory": sticky_memory}
