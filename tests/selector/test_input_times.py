"""Input counts by when it reached Kafka, and a topic is known by its id."""

import pytest

from tests.support.rig import NOW, rigged
from upperhand.streaming.runs import CREATE_TIME

HOUR = 3_600_000
EXPERIMENT = {"arms": ["a"], "count_on": "impression", "window": "10s"}
STAMPS = {
    "behind": lambda time: time - 3 * HOUR,
    "ahead": lambda time: time + HOUR,
    "in seconds": lambda time: (NOW + time) // 1000 - NOW,
}


def mapped(kind, **more):
    return {"kind": kind, "topic": "shop.events", "experiment": "e", "where": {"is": kind}, **more}


def rewards(rig):
    return {outcome["id"]: outcome["reward"] for outcome in rig.published["outcomes"]}


@pytest.mark.parametrize("wiped", [False, True])
@pytest.mark.parametrize("stamp", STAMPS.values(), ids=STAMPS)
async def test_a_producers_clock_does_not_decide_what_is_in_time(make_rig, stamp, wiped):
    rig = await make_rig({"inputs": [mapped("reward")]}, count_on="selection")
    await rig.close(HOUR)
    await rig.select({"id": "early"}, {"id": "late"})
    for id_, time in ("early", HOUR + 5000), ("late", HOUR + 12_000):
        await rig.close(time)
        rig.append(
            "shop.events", {"is": "reward", "id": id_}, stamp(time), timestamp_type=CREATE_TIME
        )
        await rig.close(time + 500)
        if wiped:
            await rig.checkpoint()
            await rig.wipe()
            await rig.rebuild()
            await rig.read()
    await rig.close(2 * HOUR)

    assert rewards(rig) == {"early": 1, "late": 0}
    assert (await rig.status())["unmatched"] == 1


async def test_true_stamps_still_decide_after_the_service_was_down(make_rig):
    rig = await make_rig({"inputs": [mapped("reward")]}, count_on="selection")
    await rig.select(*({"id": n} for n in range(3)))
    await rig.close(1000)
    for id_, time in enumerate([8000, 9999, 10_500]):
        rig.append("shop.events", {"is": "reward", "id": id_}, time, timestamp_type=CREATE_TIME)
    rig.now += HOUR
    await rig.restart()
    await rig.close(2 * HOUR)

    assert rewards(rig) == {"0": 1, "1": 1, "2": 0}


@pytest.mark.parametrize("refill", [2, 5, 9], ids=["shorter", "to its old offset", "longer"])
async def test_a_recreated_topic_is_read_from_its_start_at_once(make_rig, refill):
    rig = await make_rig(count_on="selection")
    await rig.select(*({"id": n} for n in range(20)))
    for n in range(5):
        rig.append("rewards", {"id": n}, time=50 * 60_000 if n == 4 else 0)
    await rig.read()

    rig.kafka.recreate(rig.topic("rewards"))
    for n in range(refill):
        rig.append("rewards", {"id": 10 + n})
    await rig.close(60_000)
    await rig.close(61_000)

    assert sum(rewards(rig).values()) == 4 + refill


@pytest.mark.parametrize(
    ("inputs", "answered", "unmatched"),
    [
        ([mapped("request")], ["today"], 0),
        ([mapped("request"), mapped("reward")], ["today"], 1),
        ([mapped("request", start="beginning")], ["yesterday", "today"], 0),
        ([mapped("request"), mapped("reward", start="end")], ["today"], 0),
    ],
)
async def test_a_new_input_of_requests_starts_at_its_end(redis_server, inputs, answered, unmatched):
    async with rigged(redis_server.url, EXPERIMENT, start=False, inputs=inputs) as rig:
        rig.append("shop.events", {"is": "request", "id": "yesterday"}, time=-24 * HOUR)
        rig.append("shop.events", {"is": "reward", "id": "other"}, time=-24 * HOUR)
        await rig.restart()
        rig.append("shop.events", {"is": "request", "id": "today"})
        await rig.restart()
        await rig.close(60_000)
        await rig.wipe()
        await rig.rebuild()

        assert list(dict.fromkeys(s["id"] for s in rig.published["selections"])) == answered
        assert (await rig.status())["unmatched"] == unmatched


async def existing_topic(make_rig, kind, fields):
    """Its records keep their producers' stamps."""
    source = {"topic": "shop.events", "kind": kind, "experiment": "e", "fields": fields}
    rig = await make_rig({"inputs": [source]})
    rig.kafka.create("shop.events", 2)
    await rig.close(1000)
    return rig


@pytest.mark.parametrize("wiped", [False, True], ids=["gone back", "wiped"])
async def test_a_pull_whose_stamp_was_corrected_is_logged_once(make_rig, wiped):
    rig = await existing_topic(make_rig, "impression", {"id": "id", "arm": "arm"})
    await rig.checkpoint()
    go_back = await rig.snapshot()
    rig.now += 200
    for n in range(10):
        rig.append("shop.events", {"id": n, "arm": "a"}, time=500)  # sent 0.7 s late
    await rig.read()
    await rig.close(1500)
    await rig.close(20_000)

    if wiped:
        await rig.wipe()
        await rig.rebuild()
    else:
        await go_back()
    await rig.read()
    await rig.close(60_000)

    assert await rig.total("pulls") == 10
    assert len({(o["id"], o["time"]) for o in rig.published["outcomes"]}) == 10


async def test_a_topic_recreated_while_no_selector_ran_is_not_dated_by_the_old_one(make_rig):
    rig = await existing_topic(make_rig, "reward", {"id": "id"})
    for n in range(20):
        rig.append("shop.events", {"id": f"old{n}"})
    await rig.close(2000)
    await rig.checkpoint()
    rig.kafka.recreate("shop.events")
    rig.now += 3_600_000
    rig.position = {key: at for key, at in rig.position.items() if key.topic != "shop.events"}
    await rig.restart()

    await rig.select(*({"id": n} for n in range(10)))
    for n in range(10):
        rig.append("shop.events", {"id": n})
    await rig.read()

    assert await rig.total("reward_sum") == 10
