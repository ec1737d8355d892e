"""Seeded traffic through two selectors ends the same with any mixture of faults as with none."""

import asyncio
import random
from contextlib import suppress
from unittest.mock import patch

import pytest

from upperhand.ledger import step
from upperhand.store.ledger import LedgerChanged
from upperhand.streaming.fetch import Fetch

ROUNDS, ARMS = 24, ["a", "b", "c"]
COUNTS = "selections", "pulls", "observed", "reward_sum"


class Killed(Exception):
    """Stops a selector where it is."""


class World:
    """Selector n reads partition n of every input topic."""

    def __init__(self, rig, second):
        self.rig, self.selectors, self.snapshots = rig, [rig.selector, second], []

    async def chore(self, selector, chore):
        while True:
            session = selector.session
            try:
                return await chore(session)
            except LedgerChanged:
                await selector.supervisor.renew(session)

    async def read(self, number):
        rig, seeks = self.rig, True
        while seeks:
            own = [key for key in rig.ends() if key.partition == number]
            runs, seeks = {key: rig.kafka.run(key, rig.position.get(key, 0)) for key in own}, {}
            await self.selectors[number].agent.handle(Fetch(dict(runs), seeks.__setitem__))
            rig.position |= {key: run.end for key, run in runs.items()} | seeks

    async def catch_up(self):
        await asyncio.gather(self.read(0), self.read(1))
        one = self.selectors[0]
        await self.chore(one, lambda session: one.closer.adopt(session, age=0))

    async def advance(self, milliseconds):
        await self.catch_up()
        self.rig.now += milliseconds
        for selector in self.selectors:
            await self.chore(selector, selector.ends.note)
        await self.catch_up()
        await asyncio.gather(*(self.chore(one, one.closer.close) for one in self.selectors))

    async def send(self, topic, message, number):
        if topic != "http":
            return self.rig.append(topic, message, partition=number)
        self.rig.selector = selector = self.selectors[number]
        await self.rig.over_http(message)
        return await selector.batcher.publish()

    # The faults, and the chores that they must not upset.

    async def checkpoint(self, number):
        selector = self.selectors[number]
        await self.catch_up()
        for one in self.selectors:
            await self.chore(one, lambda session: session.mirror.ledger.clear_delivered())
        await self.chore(selector, selector.checkpointer.write)
        self.rig.kafka.compact(self.rig.topic("models"))

    async def compact(self, number):
        await self.chore(self.selectors[number], lambda own: own.mirror.compact(self.rig.now))

    async def snapshot(self, _):
        self.snapshots.append(await self.rig.snapshot())

    async def go_back(self, number):
        for go_back in self.snapshots[-1 - number :][:1]:
            await go_back()

    async def restart(self, number):
        self.selectors[number] = await self.rig.another()

    async def die_before_settling(self, number):
        await self.chore(self.selectors[number], lambda session: session.mirror.refresh())
        with patch.object(step, "settle", side_effect=Killed), suppress(Killed):
            await self.read(number)
        await self.restart(number)

    async def rebuild(self, _):
        await self.catch_up()
        await self.rig.rebuild()

    async def wipe(self, _):
        await self.rig.wipe()
        await self.rig.rebuild()


FAULTS = {
    World.checkpoint: 5,
    World.compact: 3,
    World.snapshot: 4,
    World.go_back: 4,
    World.restart: 2,
    World.rebuild: 2,
    World.wipe: 1,
}


EXPERIMENTS = {
    "plain": {},
    "users": {"rewards_by": "user", "sticky": "1h", "metrics": {"left": {}}, "context": True},
    "slates": {"slate": 2},
}


def traffic(seed, kind):
    """Each round's messages. A request lists one arm, so that no draw makes two runs differ."""
    rng, rounds = random.Random(seed), [[] for _ in range(ROUNDS)]
    for n in range(4 * ROUNDS):
        first, arm, message = n // 4, rng.choice(ARMS), {"id": f"d{n}"}
        opener = rng.choice(["requests", "requests", "http", "impressions", None])
        user = f"u{n % 7}{arm}" if kind == "users" else f"u{n}"
        details = {"arm": arm} if opener == "impressions" else {"arms": [arm]}
        sends = [(0, opener, message | details | {"user": user, "context": {"n": n}})] * bool(
            opener
        )
        if opener in ("requests", "http") and rng.random() < 0.3:
            sends.append((1, rng.choice(["requests", "http"]), sends[0][2]))
        sends += [(rng.randint(-1, 3), "impressions", message)] * rng.randint(0, 1)
        for _ in range(rng.randint(0, 2)):
            reward = {"reward": rng.randint(-3, 9), "reward_id": rng.randint(1, 3), "arm": arm}
            reward |= rng.choice([{}, {}, {"metric": "left"}])
            reward |= {"user": user} if kind == "users" and rng.random() < 0.7 else message
            sends.append((rng.randint(-1, 5), "rewards", reward))
        for delay, topic, own in sends:
            rounds[min(max(first + delay, 0), ROUNDS - 1)].append((topic, own, rng.randint(0, 1)))
    return [(messages, rng.randint(500, 6000)) for messages in rounds]


async def play(make_rig, seed, kind, with_faults):
    rig = await make_rig(arms=ARMS, reward_type="amount", max=100, **EXPERIMENTS[kind])
    world, rng = World(rig, await rig.another()), random.Random(seed)
    await world.advance(1000)

    async def perhaps_a_fault(*others):
        if with_faults and rng.random() < 0.7:
            [fault] = rng.choices([*FAULTS, *others], [*FAULTS.values(), *[4] * len(others)])
            print(rig.now, fault.__name__)
            await fault(world, rng.randint(0, 1))

    for messages, pause in traffic(seed, kind):
        await perhaps_a_fault()
        await world.catch_up()
        for message in messages:
            await world.send(*message)
        await perhaps_a_fault(World.die_before_settling)
        await world.advance(pause)
    await world.advance(30_000)

    status = await rig.status()
    arms = {name: [arm[key] for key in COUNTS] for name, arm in status["arms"].items()}
    # Which of a user's requests in one moment comes first depends on the selectors' pace.
    outcomes = {repr(sorted((o | {"sticky": 0}).items())) for o in rig.published["outcomes"]}
    for name, arm in status["arms"].items():
        arms[name] += [metric["sum"] for metric in arm.get("metrics", {}).values()]
    status.pop("position_bias", None)
    selections = {(s["id"], s["arm"]) for s in rig.published["selections"]}
    return status | {"arms": arms}, outcomes, selections


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(EXPERIMENTS)))
async def test_no_mixture_of_faults_changes_a_count_or_an_output(make_rig, monkeypatch, seed, kind):
    monkeypatch.setattr("upperhand.store.ledger._JOURNAL_ENTRIES_KEPT", 2)
    expected = await play(make_rig, seed, kind, with_faults=False)
    assert expected[0]["outcomes"] == len(expected[1]) > ROUNDS

    for found, wanted in zip(
        await play(make_rig, seed, kind, with_faults=True), expected, strict=True
    ):
        assert found == wanted
