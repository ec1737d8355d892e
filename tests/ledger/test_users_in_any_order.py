"""For any order and batching of a user's events, they keep one arm and orders count once."""

import asyncio
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.rig import rigged

WINDOW, MOST = 10_000, 8
EXPERIMENT = {
    "arms": list("abcd"),
    "policy": "even",
    "count_on": "selection",
    "window": "10s",
    "reward_type": "amount",
    "max": MOST,
    "sticky": "1h",
    "rewards_by": "user",
    "metrics": {"left": {}},
}

users, partitions = st.sampled_from("uv"), st.integers(0, 1)
times = st.sampled_from([-2, -1, 0, WINDOW, WINDOW + 1]) | st.integers(-WINDOW, 2 * WINDOW)
visits = st.lists(st.tuples(users, times.map(lambda time: -abs(time)), partitions), max_size=4)
fields = st.fixed_dictionaries(
    {"user": users, "reward": st.sampled_from([-3, 1, 2.5, 5])},
    optional={"reward_id": st.sampled_from("xy"), "metric": st.just("left")},
)
orders = st.lists(st.tuples(fields, times, partitions), max_size=8)


def by_the_rules(visits, orders):
    """Each visit's reward and metric, and the number of unmatched orders. All visits open at 0."""
    earned, went_to, unmatched = {str(n): {} for n in range(len(visits))}, {}, 0
    for place, (time, _, _, order) in enumerate(sorted(orders, key=lambda row: row[:3])):
        user, reward_id = order["user"], order.get("reward_id", place)
        own = [(at, str(n)) for n, (u, at, _) in enumerate(visits) if u == user and at <= time]
        if not own or time > WINDOW:
            unmatched += 1
            continue
        id_ = went_to.setdefault((user, reward_id), max(own)[1])
        key = ("left", place) if "metric" in order else ("reward", reward_id)
        earned[id_][key] = order["reward"]
    results = {}
    for id_, own in earned.items():
        total = sum(value for (what, _), value in own.items() if what == "reward")
        has_left = any(value > 0 for (what, _), value in own.items() if what == "left")
        results[id_] = min(max(total, 0), MOST), has_left
    return results, unmatched


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(visits=visits, orders=orders, random=st.randoms(use_true_random=True))
def test_redis_ends_as_the_rules_for_users_say(redis_server, visits, orders, random):
    asyncio.run(check(redis_server.url, visits, orders, random))


async def check(redis_url, visits, orders, random):
    async with rigged(redis_url, EXPERIMENT) as rig:
        for n, (user, time, partition) in enumerate(visits):
            rig.append("requests", {"id": n, "user": user}, time, partition)
        sent, offsets = [], Counter()
        for order, time, partition in orders:
            rig.append("rewards", order, time, partition)
            sent.append((time, offsets[partition], partition, order))
            offsets[partition] += 1
        await rig.read_in_any_order(random)
        for time in [*sorted(random.sample(range(3 * WINDOW), 3)), 4 * WINDOW]:
            await rig.close(time)

        expected, unmatched = by_the_rules(visits, sent)
        status, outcomes = await rig.status(), rig.published["outcomes"]
        assert {o["id"]: (o["reward"], o["metrics"]["left"]) for o in outcomes} == expected
        assert await rig.total("reward_sum") == sum(reward for reward, _ in expected.values())
        assert (status["open"], status["waiting"], status["unmatched"]) == (0, 0, unmatched)
        assert len({(o["user"], o["arm"]) for o in outcomes}) == len({o["user"] for o in outcomes})
        for name in "records", "chunks", "index", "waiting":
            assert not await rig.store.redis.exists(rig.session.mirror.ledger.key(name))
