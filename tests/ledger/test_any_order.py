"""For any order, duplication and batching of events, Redis ends as the rules say."""

import asyncio
from collections import Counter, namedtuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.rig import NOW, rigged
from upperhand.messages import to_time

WINDOW = 10_000
SCALES = {"click": {}, "amount": {"max": 8}, "rating": {"min": 0, "max": 5}}

Event = namedtuple("Event", "time offset partition topic message")


def reward_of(kind, rewards):
    values = [reward["reward"] for reward in rewards]
    if kind == "click":
        return int(any(values))
    if kind == "rating":
        return values[-1] if values else None
    once = {r.get("reward_id", place): r["reward"] for place, r in enumerate(rewards)}
    return min(max(sum(once.values()), 0), 8)


def by_the_rules(kind, count_on, events, selected):
    """One id's pulls as (arm, reward, time), and how much of its feedback is unmatched."""
    asked = [event.time for event in events if event.topic == "requests"]
    rest, pulls = sorted(event for event in events if event.topic != "requests"), []
    while asked or any("arm" in event.message for event in rest):
        first = min(asked or [event.time for event in rest if "arm" in event.message])
        opened = 0 if asked else first
        own = [event for event in rest if first - WINDOW <= event.time <= opened + WINDOW]
        if own or count_on == "selection":
            arm = next((e.message["arm"] for e in own if "arm" in e.message), selected)
            rewards = [event.message for event in own if event.topic == "rewards"]
            pulls.append((arm, reward_of(kind, rewards), opened))
        asked, rest = [], [event for event in rest if event not in own]
    return pulls, len(rest)


def message(topic, **optional):
    required = {"id": st.sampled_from(["1", "2", "3"])}
    if topic == "rewards":
        required["reward"] = st.sampled_from([0, 1, 2.5, 5])
    return st.tuples(st.just(topic), st.fixed_dictionaries(required, optional=optional))


edges = [side * WINDOW + step for side in (-2, -1, 0, 1, 2) for step in (-1, 0, 1)]
times = st.sampled_from(edges) | st.integers(-3 * WINDOW, 3 * WINDOW)
messages = st.one_of(
    message("requests", user=st.just("u")),
    message("impressions", user=st.just("u")),
    message("impressions", arm=st.sampled_from("ab"), user=st.just("u")),
    message("rewards", reward_id=st.sampled_from("xy")),
)
sendings = st.lists(st.tuples(messages, times, st.integers(0, 1), st.integers(1, 2)), max_size=14)


@pytest.mark.parametrize("kind", SCALES)
@pytest.mark.parametrize("count_on", ["impression", "selection"])
@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(sendings=sendings, random=st.randoms(use_true_random=True))
def test_redis_ends_as_the_rules_say(redis_server, kind, count_on, sendings, random):
    experiment = {"arms": ["a", "b"], "count_on": count_on, "reward_type": kind, "window": "10s"}
    asyncio.run(check(redis_server.url, experiment | SCALES[kind], sendings, random))


async def check(redis_url, experiment, sendings, random):
    async with rigged(redis_url, experiment) as rig:
        events, offsets = [], Counter()
        for (topic, sent), time, partition, copies in sendings:
            time = -abs(time) if topic == "requests" else time
            for _ in range(copies):
                rig.append(topic, sent, time, partition)
                events.append(Event(time, offsets[topic, partition], partition, topic, sent))
                offsets[topic, partition] += 1

        await rig.read_in_any_order(random)

        answers = {(s["id"], s["arm"], s["propensity"]) for s in rig.published["selections"]}
        selected = {id_: arm for id_, arm, _ in answers}
        assert len(answers) == len(selected)
        assert len(rig.published["selections"]) == offsets["requests", 0] + offsets["requests", 1]

        pulls, unmatched = [], 0
        rules = experiment["reward_type"], experiment["count_on"]
        for id_ in "123":
            own = [event for event in events if event.message["id"] == id_]
            found, strays = by_the_rules(*rules, own, selected.get(id_))
            pulls, unmatched = pulls + [(id_, *pull) for pull in found], unmatched + strays
        expected = {}
        for arm in "ab":
            rewards = [reward for _, shown, reward, _ in pulls if shown == arm]
            known = [reward for reward in rewards if reward is not None]
            selections = list(selected.values()).count(arm)
            expected[arm] = [selections, len(rewards), len(known), sum(known)]

        assert counters(await rig.status()) == expected
        for time in [*sorted(random.sample(range(5 * WINDOW), 3)), 6 * WINDOW]:
            await rig.close(time)
            assert counters(await rig.status()) == expected

        status = await rig.status()
        assert (status["open"], status["outcomes"]) == (0, len(pulls))
        assert (status["unmatched"], status["waiting"]) == (unmatched, 0)
        outcomes = [(o["id"], o["arm"], o["reward"], o["time"]) for o in rig.published["outcomes"]]
        assert Counter(outcomes) == Counter((*pull[:3], stamp(pull[3])) for pull in pulls)
        for name in "records", "due", "chunks":
            assert not await rig.store.redis.exists(rig.session.mirror.ledger.key(name))


def counters(status):
    names = "selections", "pulls", "observed", "reward_sum"
    return {arm: [row[name] for name in names] for arm, row in status["arms"].items()}


def stamp(time):
    return to_time(NOW + time).isoformat().replace("+00:00", "Z")
