"""No experiment starves another, and there is always room to close."""

from collections import Counter

from tests.support.rig import rigged
from upperhand import local

QUIET = {"arms": ["a"], "count_on": "impression", "window": "10s"}


def reasons(selections):
    return Counter(selection.get("reason") for selection in selections)


async def test_strays_have_a_bounded_share_that_status_shows(make_rig):
    rig = await make_rig({"max_open": 100})
    for n in range(500):
        rig.append("rewards", {"id": f"stray {n}"})
    await rig.read()

    status = await rig.status()
    assert (status["waiting"], status["unmatched"]) == (25, 475)
    assert reasons(await rig.select(*({"id": n} for n in range(100)))) == {None: 100}
    rig.append("rewards", {"id": 0})
    await rig.close(60_000)
    assert [outcome["reward"] for outcome in rig.published["outcomes"]] == [1]


async def test_a_busy_experiment_leaves_another_its_reserve(make_rig):
    rig = await make_rig({"max_open": 200})
    await rig.restart(experiments={"e": QUIET, "quiet": QUIET})

    busy = await rig.select(*({"id": n} for n in range(1000)))
    quiet = await rig.select(*({"experiment": "quiet", "id": n} for n in range(30)))

    assert reasons(busy) == {None: 175, "overloaded": 825}
    assert reasons(quiet) == {None: 25, "overloaded": 5}


async def test_long_lists_are_admitted_by_measured_memory_and_a_full_redis_still_closes():
    arms = [str(n) for n in range(2000)]
    experiment = QUIET | {"arms": arms, "count_on": "selection"}
    with local.Redis({"maxmemory": "10mb"}) as server:
        async with rigged(server.url, experiment) as rig:
            selections = []
            for start in range(0, 40_000, 500):
                lists = (
                    {"id": n, "arms": arms[n % 997 :: 4 + n % 3]} for n in range(start, start + 500)
                )
                selections += await rig.select(*lists)
                if "reason" in selections[-1]:
                    break
                await rig.selector.upkeep.announce(rig.session)
            used, limit = await rig.store.memory()
            assert set(reasons(selections)) == {None, "overloaded"}
            assert 0.4 * limit < used < 0.9 * limit

            await rig.store.redis.config_set("maxmemory", 1)
            await rig.restart()
            used, _ = await rig.store.memory()
            await rig.store.redis.config_set("maxmemory", used - 500_000)
            await rig.selector.upkeep.announce(rig.session)
            rig.append("rewards", {"id": 0})
            await rig.close(60_000)

            assert len(rig.published["outcomes"]) == reasons(selections)[None]
            assert sum(outcome["reward"] for outcome in rig.published["outcomes"]) == 1


async def test_other_data_in_redis_does_not_stop_a_small_ledger():
    with local.Redis({"maxmemory": "20mb"}) as server:
        async with rigged(server.url, QUIET) as rig:
            for n in range(14):
                await rig.store.redis.set(f"ballast {n}", b"x" * 1_000_000)
            await rig.selector.upkeep.announce(rig.session)
            used, limit = await rig.store.memory()

            assert used > 0.75 * limit
            assert reasons(await rig.select(*({"id": n} for n in range(1000)))) == {None: 1000}
