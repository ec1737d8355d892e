"""How the log's segments are merged, expired, moved and anonymised."""

import json

import pytest

from tests.trainer.memory import stored_rows
from tests.trainer.rig import ratings
from upperhand.admin.forget import forget
from upperhand.control.records import Erasure
from upperhand.control.writer import write_control
from upperhand.log import read_log
from upperhand.log.segments import POSITION_KEY, Segment
from upperhand.runtime.user_keys import user_keys
from upperhand.streaming.publisher import spread_of
from upperhand.trainer import upkeep

DAY = 24 * 3600 * 1000
AWAY = 1 - spread_of(b"films") % 2


def segment(name, rows, oldest=0, newest=0):
    return Segment(1, "shop", str(name), rows, 2000 + 50 * rows, oldest, newest, 0)


def test_a_trickle_leaves_few_segments_and_rewrites_each_row_a_few_times():
    held, rewritten, most = set(), 0, 0
    for step in range(20_000):
        held.add(segment(step, 1))
        if old := upkeep.to_rewrite(held, since=0, retention=86400):
            rows = sum(s.rows for s in old)
            held = held - set(old) | {segment(-step, rows)}
            rewritten += rows
        most = max(most, len(held))
    assert most < 60
    assert rewritten <= 3 * 20_000


def test_a_partly_expired_segment_is_trimmed_within_a_day():
    fresh, stale = segment(1, 5000, 10 * DAY - 1, 20 * DAY), segment(2, 5000, 8 * DAY, 20 * DAY)
    assert upkeep.expired([fresh, stale], since=10 * DAY) == []
    assert upkeep.to_rewrite([fresh, stale], since=10 * DAY, retention=90 * 86400) == [stale]


async def test_small_segments_are_merged_and_expired_ones_deleted_while_idle(trainer):
    for step in range(16):
        trainer.log(ratings("films", 1, first=step))
        await trainer.take_in()
    assert len(trainer.segments()) == 16
    await trainer.take_in(seconds=5)
    [merged] = trainer.segments()
    assert sorted(map(int, stored_rows([merged])["id"].to_pylist())) == list(range(16))
    await trainer.take_in(seconds=10 * DAY // 1000)
    assert not trainer.segments()


async def test_outcomes_that_are_moved_to_their_partition_expire_no_later(trainer):
    trainer.log(ratings("films", 10), partition=AWAY)
    await trainer.take_in(seconds=9 * DAY // 1000)
    assert list(trainer.table.contents(AWAY)) == [POSITION_KEY]
    assert len(await read_log(trainer.kafka, "films", clock=trainer.clock)) == 10
    await trainer.take_in(seconds=2 * DAY // 1000)
    assert len(await read_log(trainer.kafka, "films", clock=trainer.clock)) == 0
    assert not trainer.segments()


@pytest.mark.parametrize("how", ["new", "merged", "moved"])
async def test_nothing_that_is_written_after_an_erasure_names_the_user(trainer, how):
    kafka, outcomes = trainer.kafka, ratings("films", 16)
    outcomes[3].user, outcomes[4].user = "ann", "bo"
    await trainer.take_in()
    for outcome in outcomes:
        trainer.log([outcome], partition=AWAY if how == "moved" else None)
        if how != "new":
            await trainer.take_in()
    await forget(kafka, ["ann"])
    topics = kafka.config.topics
    earlier = {*kafka.records(topics.log), *kafka.records(topics.outcomes)}
    await trainer.take_in(seconds=5)

    new = [r for r in kafka.records(topics.log) if r not in earlier and r.key != POSITION_KEY]
    for value in filter(None, (record.value for record in new)):
        rows = stored_rows([value])
        assert "ann" not in rows["user"].to_pylist()
        assert user_keys(["ann"])[0] not in rows["user_key"].to_numpy()
    sent = [json.loads(r.value).get("user") for r in set(kafka.records(topics.outcomes)) - earlier]
    assert "ann" not in sent and ("bo" in sent) == (how == "moved")
    users = stored_rows(trainer.segments())["user"].to_pylist()
    assert (len(users), users.count(None), users.count("bo")) == (16, 1, 1)


@pytest.mark.parametrize("was_running", [True, False])
async def test_an_erased_user_is_removed_from_the_segments_that_were_stored(trainer, was_running):
    for first, user in (0, "ann"), (10, "bo"):
        outcomes = ratings("films", 10, first)
        outcomes[0].user = user
        trainer.log(outcomes)
        await trainer.take_in()
    with_ann, with_bo = trainer.segments()
    await write_control(trainer.kafka, Erasure(int(user_keys(["ann"])[0])))
    await trainer.follower.catch_up()
    if not was_running:
        trainer.restart()
    await trainer.take_in(seconds=5)
    await trainer.take_in(seconds=5)
    unchanged, rewritten = trainer.segments()
    before, after = stored_rows([with_ann]).to_pylist(), stored_rows([rewritten]).to_pylist()
    assert unchanged == with_bo
    assert after == [before[0] | {"user": None, "user_key": 0}, *before[1:]]


async def test_an_idle_partition_is_still_written_to_so_that_kafka_compacts_it(trainer):
    trainer.log(ratings("films", 1))
    await trainer.take_in()
    await trainer.take_in(seconds=3600)
    assert trainer.kafka.records(trainer.kafka.config.topics.log)[-1].timestamp == trainer.now
