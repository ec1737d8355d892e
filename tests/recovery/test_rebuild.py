"""A rebuild never lowers a count unasked, whatever Kafka has dropped since."""

import asyncio

import pytest

from tests.support.rig import NOW
from upperhand.history.importing import import_file
from upperhand.ledger import step
from upperhand.ledger.counters.facets import BY_USER, metric_code
from upperhand.ledger.counters.mirror import Mirror
from upperhand.policies import Counter
from upperhand.recovery import rebuild as rebuilding
from upperhand.recovery import spare
from upperhand.recovery.rebuild import WouldLower
from upperhand.recovery.replay import Replay
from upperhand.recovery.startup import Wiped
from upperhand.runtime.clock import milliseconds
from upperhand.runtime.errors import UpperhandError
from upperhand.runtime.health import health

COUNTS = "selections", "pulls", "observed", "reward_sum"
SPARE = {"arms": ["a"], "count_on": "impression", "window": "10s"}
DAY = 86_400_000
BOTH_WAYS = pytest.mark.parametrize("wiped", [False, True], ids=["intact", "wiped"])


async def play(rig, ids, reward_after=0):
    """Two in three are shown, and every other one of those is rewarded."""
    await rig.select(*({"id": n, "user": f"u{n}", "exclude": ["c"]} for n in ids))
    for n in ids:
        if n % 3:
            rig.append("impressions", {"id": n})
    rig.now += reward_after
    for n in ids:
        if n % 3 == 1:
            rig.append("rewards", {"id": n})
    await rig.read()


async def counts(rig):
    status = await rig.status()
    return status | {"arms": {n: [arm[key] for key in COUNTS] for n, arm in status["arms"].items()}}


def total(status):
    return [sum(column) for column in zip(*status["arms"].values(), strict=True)]


async def rebuilt(rig, wiped, **options):
    if wiped:
        await rig.wipe()
    await rig.rebuild(**options)
    return await counts(rig)


@pytest.fixture
async def rig(make_rig):
    return await make_rig(arms=["a", "b", "c"])


@BOTH_WAYS
async def test_totals_outlive_every_topic_that_expires(rig, wiped):
    await play(rig, range(30))
    rig.append("rewards", {"id": "stray"})
    await rig.close(60_000)
    await rig.checkpoint()
    for topic in "requests", "impressions", "rewards", "selections", "outcomes":
        rig.kafka.expire(rig.topic(topic))
    rig.kafka.compact(rig.topic("models"))
    await rig.close(100 * DAY)
    await play(rig, range(30, 36))
    before = await counts(rig)
    assert (total(before), before["open"], before["unmatched"]) == ([36, 24, 24, 12], 6, 1)

    assert await rebuilt(rig, wiped) == before

    await rig.read()  # which finds the ledger changed, and recovers
    await rig.close(101 * DAY)
    assert await counts(rig) == before | {"open": 0, "outcomes": 24}
    assert [o["exclude"] for o in rig.published["outcomes"][-4:]] == [["c"]] * 4


@BOTH_WAYS
async def test_each_decision_keeps_the_window_that_it_opened_with(rig, wiped):
    await rig.restart(window="60s")
    await play(rig, range(30), reward_after=30_000)
    await rig.close(31_000)
    await rig.checkpoint()
    await rig.restart(window="1s")
    before = await counts(rig)
    assert (total(before), before["open"]) == ([30, 20, 20, 10], 30)

    assert await rebuilt(rig, wiped) == before


@BOTH_WAYS
async def test_an_id_that_was_used_again_after_closing_counts_each_time(rig, wiped):
    for turn in range(1, 4):
        await play(rig, range(30))
        await rig.close(turn * 11_000)
    await play(rig, range(30))
    before = await counts(rig)
    assert total(before) == [120, 80, 80, 40]

    assert await rebuilt(rig, wiped) == before


async def test_a_rebuild_that_would_lose_open_rewards_changes_nothing(rig):
    await play(rig, range(30))
    await rig.close(1000)
    rig.kafka.expire(rig.topic("rewards"))
    before, keys = await counts(rig), set(await rig.keys())

    for exclude in [], [(-5000, -4000)]:
        with pytest.raises(WouldLower, match="reward_sum of 'e' would fall from 10 to 0"):
            await rig.rebuild(exclude)

    assert (await counts(rig), set(await rig.keys())) == (before, keys)
    session = rig.session
    await play(rig, range(30, 33))
    assert rig.session is session


async def test_a_rebuild_with_too_little_memory_changes_nothing(rig, monkeypatch):
    await play(rig, range(30))
    before, keys = await counts(rig), set(await rig.keys())

    async def three_quarters_full(store):
        return 75 << 20, 100 << 20

    monkeypatch.setattr(type(rig.store), "memory", three_quarters_full)
    with pytest.raises(UpperhandError, match="nothing was changed; raise its maxmemory"):
        await rig.rebuild()
    assert (await counts(rig), set(await rig.keys())) == (before, keys)


async def test_what_is_counted_during_a_rebuild_is_kept(rig, monkeypatch):
    await play(rig, range(30))
    put_in_use, given = rebuilding.spare.put_in_use, []

    async def after_more_traffic(*arguments):
        await play(rig, range(30, 60))
        given.extend(await rig.over_http({"id": "http"}))  # and its selector dies unpublished
        await put_in_use(*arguments)

    monkeypatch.setattr(rebuilding.spare, "put_in_use", after_more_traffic)
    await rig.rebuild()
    await rig.restart()
    rig.append("rewards", {"id": "http"})
    await rig.read()
    await rig.close(60_000)

    assert total(await counts(rig)) == [61, 41, 41, 21]
    assert [o["arm"] for o in rig.published["outcomes"] if o["id"] == "http"] == [given[0]["arm"]]


@BOTH_WAYS
async def test_an_excluded_period_stays_out_until_it_is_readmitted(rig, wiped):
    await play(rig, range(30))
    await rig.close(20_000)
    good = await counts(rig)
    await play(rig, range(30, 90))
    await rig.close(40_000)
    await rig.checkpoint()
    await play(rig, range(90, 120))
    rig.now += 1000

    assert await rebuilt(rig, wiped, exclude=[(20_000, 41_000)]) == good
    await rig.read()
    await rig.close(80_000)
    await rig.checkpoint()
    assert await rebuilt(rig, wiped) == good

    everything = await rebuilt(rig, wiped, readmit=True)
    assert (total(everything), everything["outcomes"]) == ([120, 80, 80, 40], 80)


@pytest.mark.parametrize("checkpointed", [False, True])
async def test_excluded_pulls_stay_out_when_redis_returns_to_an_older_snapshot(rig, checkpointed):
    await play(rig, range(30))
    await rig.close(20_000)
    good = await counts(rig)
    await play(rig, range(30, 90))
    await rig.close(40_000)
    go_back = await rig.snapshot()
    await rig.rebuild([(20_000, 40_000)])
    await rig.read()
    await rig.close(50_000)
    if checkpointed:
        await rig.checkpoint()

    await go_back()
    await rig.read()

    assert await counts(rig) == good


async def test_a_redis_that_went_back_further_than_the_input_reaches_ends_exact(rig):
    await rig.close(1000)
    go_back = await rig.snapshot()
    await play(rig, range(30))
    await rig.close(DAY)
    await rig.checkpoint()
    for topic in "requests", "impressions", "rewards", "selections":
        rig.kafka.expire(rig.topic(topic))
    await play(rig, range(30, 36))
    before = await counts(rig)

    await go_back()
    await rig.restart()

    assert await counts(rig) == before


async def test_requests_that_came_while_redis_was_wiped_get_one_arm_each(rig):
    await play(rig, range(30))
    await rig.close(1000)
    await rig.checkpoint()
    await rig.wipe()
    with pytest.raises(Wiped):
        await rig.another()
    rig.append("requests", {"id": "waiting"})
    await rig.rebuild()
    await rig.read()

    assert len({s["arm"] for s in rig.published["selections"] if s["id"] == "waiting"}) == 1
    assert total(await counts(rig))[0] == 31


async def test_the_evidence_comes_back_with_the_counts(rig):
    await play(rig, range(300))
    await rig.close(60_000)
    await rig.checkpoint()
    before = (await rig.status())["arms"]

    await rig.wipe()
    await rig.rebuild()

    for name, arm in (await rig.status())["arms"].items():
        for key in "mean", "low", "high":
            assert arm[key] == pytest.approx(before[name][key])


async def test_an_import_adds_to_totals_whose_rows_have_left_the_log(rig, tmp_path):
    rig.now = milliseconds()  # an import goes by the wall clock to tell what has expired
    for year in 2020, 2021:
        (path := tmp_path / f"{year}.csv").write_text(f"arm,reward,time\na,1,{year}-01-01\n")
        await import_file(rig.kafka, "e", path, {})
        rig.kafka.expire(rig.topic("outcomes"))
    await rig.close(rig.now - NOW + 1000)
    await rig.checkpoint()
    await rig.wipe()
    await rig.rebuild()

    assert (await rig.status())["arms"]["a"]["imported_pulls"] == 2


async def test_a_rebuild_logs_what_the_old_ledger_had_claimed_but_not_closed(make_rig, monkeypatch):
    rig = await make_rig(count_on="selection")
    await rig.select(*({"id": n} for n in range(10)))
    await rig.close(1000)
    start = Replay.start

    async def while_closing_lags(replay):
        ends, rig.now = rig.selector.ends, NOW + 11_000
        await ends.note(rig.session)
        await rig.read()
        await rig.session.mirror.ledger.claim(ends.partitions, ends.noted_at, 1 << 20)
        return await start(replay)

    monkeypatch.setattr(Replay, "start", while_closing_lags)
    await rig.rebuild()
    await rig.read()
    await rig.close(60_000)

    assert (await rig.status())["outcomes"] == 10
    assert len({outcome["id"] for outcome in rig.published["outcomes"]}) == 10


@BOTH_WAYS
async def test_a_rebuild_gives_no_reward_to_the_next_decision_with_its_id(make_rig, wiped):
    rig = await make_rig()
    await rig.select({"id": "1"})
    await rig.close(9000)
    rig.append("rewards", {"id": "1"})
    await rig.close(16_000)
    await rig.select({"id": "1"})
    await rig.close(25_000)
    await rig.checkpoint()
    assert await rig.total("reward_sum") == 1

    if wiped:
        await rig.wipe()
    await rig.rebuild()

    assert await rig.total("reward_sum") == 1


async def test_a_request_that_waited_through_a_wipe_may_use_a_closed_id_again(make_rig):
    rig = await make_rig()
    await rig.select({"id": "1"})
    await rig.close(15_000)
    await rig.checkpoint()
    await rig.wipe()
    rig.append("requests", {"id": "1"})
    rig.append("rewards", {"id": "1"})
    await rig.rebuild()
    await rig.read()
    await rig.close(60_000)

    assert (await rig.total("selections"), await rig.total("reward_sum")) == (2, 1)


async def test_a_late_checkpoint_of_a_former_leader_lowers_no_count(make_rig):
    rig = await make_rig(count_on="selection")
    await rig.restart(experiments={"e": SPARE | {"count_on": "selection"}, "other": SPARE})
    former, held = await rig.another(), []
    await rig.select({"id": "1"})
    await rig.close(1000)
    publish = former.checkpointer._publish

    async def freeze(*taken):
        held.extend(taken)
        return 0

    former.checkpointer._publish = freeze
    await former.session.mirror.refresh()
    await former.checkpointer.write(former.session)
    await rig.close(20_000)
    await rig.checkpoint()
    await publish(*held)
    await rig.select({"experiment": "other", "id": "1"})
    await rig.close(21_000)
    await rig.checkpoint()
    rig.kafka.compact(rig.topic("models"))
    await rig.wipe()
    await rig.rebuild()

    assert await rig.total("pulls") == 1


async def test_an_excluded_period_takes_its_unavailable_selections_with_it(make_rig):
    rig = await make_rig(count_on="selection")
    health.down("Redis", "", "test")
    try:
        await rig.over_http({"id": "1"})
    finally:
        health.up("Redis", "test")
    await rig.selector.batcher.publish()
    await rig.close(20_000)
    await rig.rebuild([(-1000, 1000)])

    assert (await rig.total("selections"), await rig.total("pulls")) == (0, 0)


async def test_feedback_for_an_overloaded_selection_never_goes_to_another_arm(make_rig):
    rig = await make_rig({"max_open": 8}, arms=[str(n) for n in range(1000)])
    await rig.select(*({"id": n} for n in range(8)))
    await rig.close(9000)
    [given] = await rig.select({"id": "late"})
    rig.append("rewards", {"id": "late"})
    await rig.close(11_000)
    await rig.wipe()
    await rig.rebuild()
    await rig.read()
    await rig.close(60_000)

    assert given["reason"] == "overloaded"
    assert {o["arm"] for o in rig.published["outcomes"] if o["id"] == "late"} <= {given["arm"]}


async def test_a_decision_keeps_its_list_when_kafka_and_http_both_asked(make_rig):
    rig = await make_rig(count_on="selection")
    await rig.select({"id": "1", "arms": ["a"]})
    await rig.over_http({"id": "1", "arms": ["a"]})
    await rig.selector.batcher.publish()
    rig.kafka.scan_size = 1
    log = rig.kafka.topics[rig.topic("selections")].partitions
    copies = sorted((r.value for r in rig.kafka.records(rig.topic("selections"))), key=len)
    for partition in log:
        partition.records, partition.end = [], 0
    for copy in copies:  # the one with no list is read first
        rig.kafka.append(rig.topic("selections"), copy)
    await rig.close(1000)
    await rig.rebuild()
    await rig.read()
    await rig.close(60_000)

    assert [outcome.get("arms") for outcome in rig.published["outcomes"]] == [["a"]]


async def test_a_batch_that_the_switch_cuts_in_two_is_not_answered_twice(make_rig, monkeypatch):
    """The selector reads its requests again before the rebuild has published the old outbox."""
    rig, put_in_use, settle = await make_rig(), spare.put_in_use, step.settle
    appended, switched = asyncio.Event(), asyncio.Event()

    async def settle_after_the_switch(*arguments):
        appended.set()
        await switched.wait()
        return await settle(*arguments)

    async def switch_during_a_batch(*arguments):
        monkeypatch.setattr(step, "settle", settle_after_the_switch)
        selecting = asyncio.create_task(rig.select(*({"id": n} for n in range(50))))
        await appended.wait()
        await put_in_use(*arguments)
        switched.set()
        await selecting

    monkeypatch.setattr(spare, "put_in_use", switch_during_a_batch)
    await rig.rebuild()

    assert len({(s["id"], s["arm"]) for s in rig.published["selections"]}) == 50
    assert await rig.total("selections") == 50


@pytest.mark.parametrize("features", [{"slate": 2}, {"sticky": "1h"}], ids=["slates", "users"])
async def test_an_excluded_period_leaves_the_metrics_positions_and_users_too(make_rig, features):
    rig = await make_rig(metrics={"left": {}}, count_on="selection", **features)
    for turn in range(3):
        await rig.select(*({"id": f"{turn}-{n}", "user": f"u{turn % 2}-{n}"} for n in range(10)))
        rig.append("rewards", {"id": f"{turn}-0", "position": 1})
        rig.append("rewards", {"id": f"{turn}-1", "position": 1, "metric": "left"})
        await rig.close(60_000 * (turn + 1))
    await rig.rebuild(exclude=[(60_000, 120_000)])
    roster, left = (await Mirror.load(rig.store)).rosters["e"], metric_code("left")

    places = features.get("slate", 1)
    expected = {0: [20 * places] * 2 + [2], left: [0, 20 * places, 2]}
    if "slate" in features:
        expected |= {1: [20, 20, 2], 2: [20, 20, 0]}
    else:
        expected |= {BY_USER: [10, 10, 1], BY_USER + left: [10, 10, 1]}
    columns = [Counter.SELECTIONS, Counter.PULLS, Counter.REWARD_SUM]
    assert {
        c: roster.facet(c).totals[:, columns].sum(axis=0).tolist() for c in expected
    } == expected
