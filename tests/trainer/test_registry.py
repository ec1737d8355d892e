"""Stored models, rollbacks and erasures, with no training."""

import asyncio

import numpy as np
import pytest

from upperhand.admin.forget import forget
from upperhand.admin.models import history_of, lift_rollback, open_registry, restore, roll_back
from upperhand.control.follower import read_control
from upperhand.control.records import Findings, ModelVersion, Rollback, TrainingRun
from upperhand.control.writer import write_control
from upperhand.factorization import Model
from upperhand.models import blobs
from upperhand.runtime.clock import milliseconds
from upperhand.runtime.errors import BadInput
from upperhand.runtime.user_keys import user_keys
from upperhand.store.models import CHUNK_BYTES, Models

[ANN] = user_keys(["ann"])
HOUR, DAY = 3600 * 1000, 24 * 3600 * 1000


def model_bytes(seed, users=3):
    rng = np.random.default_rng(seed)
    keys = np.sort(user_keys(["ann", *map(str, range(users - 1))]))
    factors = rng.random((users, 8)).astype(np.float16)
    arms = rng.random((2, 8), np.float32), np.ones(2, np.float32)
    return Model(keys, factors, ["a"], *arms, *arms, False, 1.0, 5.0).to_bytes()


async def publish(clients, data, time):
    """As a trainer does that has heard of no erasure."""
    async with open_registry(clients) as registry:
        blob, number = await blobs.upload(clients, data, time), await registry.next_version("films")
        won = Findings("served", "it won")
        await write_control(
            clients,
            ModelVersion("films", number, time, blob, 0, 100, 0.5, 0.9),
            TrainingRun("films", time, won, 1.0, None, "", time, number, number),
        )
        await registry.reconcile()
    return number


def chunks_in(kafka):
    latest = {record.key: record.value for record in kafka.records(kafka.config.topics.models)}
    return [value for value in latest.values() if value]


async def blobs_in_redis(trainer):
    """Each blob's key, with its chunks."""
    keys = [trainer.store.key(f"models:blob:{name}") for name in trainer.blob_names()]
    return {key: chunks for key in keys if (chunks := await trainer.store.redis.hvals(key))}


async def test_a_rollback_holds_through_new_versions_and_a_wipe_until_it_is_lifted(trainer):
    kafka, now, first = trainer.kafka, trainer.now, model_bytes(1, users=50_000)
    await publish(kafka, first, now)
    with pytest.raises(BadInput, match="no earlier model"):
        await roll_back(kafka, "films")
    await publish(kafka, model_bytes(2), now)
    assert (await roll_back(kafka, "films")).serving == 1
    for seed in range(3, 9):
        await publish(kafka, model_bytes(seed), now)
    assert await trainer.serving() == (1, first)
    assert sorted((await history_of(kafka, "films")).versions) == [1, 4, 5, 6, 7, 8]

    await trainer.wipe_redis()
    assert await restore(kafka) == {"films": 1}
    assert await trainer.serving() == (1, first)
    with pytest.raises(BadInput, match="no version 2"):
        await roll_back(kafka, "films", 2)
    await lift_rollback(kafka, "films")
    assert await trainer.serving() == (8, model_bytes(8))
    assert len(chunks_in(kafka)) == 5

    await roll_back(kafka, "films", 0)
    assert await trainer.serving() == (None, None)
    assert await publish(kafka, model_bytes(9), now) == 9


async def test_a_forgotten_user_is_in_no_stored_model_whatever_comes_later(trainer):
    kafka = trainer.kafka
    await publish(kafka, model_bytes(1), trainer.now)
    await publish(kafka, model_bytes(2), trainer.now)
    assert await asyncio.gather(forget(kafka, ["ann"]), forget(kafka, ["nobody"])) == [2, 2]

    async def check(expected):
        version, data = await trainer.serving()
        assert (version, len(Model.from_bytes(data).user_keys)) == (expected, 2)
        [copies] = (await blobs_in_redis(trainer)).values()
        assert not any(ANN.tobytes() in copy for copy in copies + chunks_in(kafka))

    await check(2)
    await roll_back(kafka, "films")
    await check(1)
    await trainer.wipe_redis()
    await restore(kafka)
    await check(1)
    await lift_rollback(kafka, "films")
    await publish(kafka, model_bytes(3), trainer.now)
    await check(3)


async def test_no_version_outlives_retention_even_if_a_rollback_names_it(trainer):
    kafka, registry = trainer.kafka, trainer.registry
    for seed, days in (1, 9), (2, 8), (3, 1):
        await publish(kafka, model_bytes(seed), trainer.now - days * DAY)
    await roll_back(kafka, "films", 1)
    await trainer.follower.catch_up()
    assert await registry.is_reconciled()
    trainer.now += 3 * DAY
    assert not await registry.is_reconciled()
    assert await registry.reconcile() == {}
    assert list(trainer.history().versions) == [3]
    assert not await blobs_in_redis(trainer)
    assert chunks_in(kafka) == [model_bytes(3)]
    assert await trainer.serving() == (None, None)
    await lift_rollback(kafka, "films")
    assert await trainer.serving() == (3, model_bytes(3))


async def test_abandoned_bytes_are_deleted_and_other_owners_records_are_left_alone(trainer):
    kafka = trainer.kafka
    kafka.append(kafka.config.topics.models, b"theirs", key=b"totals/films")
    await publish(kafka, model_bytes(1), trainer.now)
    await trainer.registry.upload(model_bytes(2))
    await trainer.registry.reconcile()
    assert chunks_in(kafka) == [b"theirs", model_bytes(1), model_bytes(2)]
    trainer.now += 2 * HOUR
    await trainer.registry.reconcile()
    assert chunks_in(kafka) == [b"theirs", model_bytes(1)]


async def test_a_model_from_a_trainer_whose_clock_was_ahead_is_not_taken_for_lost(trainer):
    await publish(trainer.kafka, model_bytes(1), trainer.now + HOUR)
    assert await trainer.serving() == (1, model_bytes(1))


async def test_a_version_whose_bytes_kafka_has_lost_is_dropped_and_its_number_not_reused(trainer):
    kafka = trainer.kafka
    await publish(kafka, model_bytes(1), trainer.now)
    await blobs.delete(kafka, (await read_control(kafka)).blobs.values())
    await trainer.wipe_redis()
    assert await restore(kafka) == {}
    assert await publish(kafka, model_bytes(2), trainer.now) == 2


async def test_bytes_that_are_deleted_while_they_are_staged_expire_and_never_serve(trainer):
    store = trainer.store
    key, script = store.key("models:blob:name"), store.script

    def deleting_first(source):
        async def call(keys, arguments):
            await store.redis.delete(key)
            await script(source)(keys, arguments)

        return call

    store.script = deleting_first
    await Models(store).stage("name", bytes(CHUNK_BYTES + 1))
    assert await store.redis.ttl(key) > 0
    assert not await Models(store).has("name")


async def test_the_switch_declares_the_keys_of_the_blobs_that_it_keeps_and_deletes(trainer):
    await publish(trainer.kafka, model_bytes(1), trainer.now)
    await publish(trainer.kafka, model_bytes(2), trainer.now)
    [old], calls, script = await blobs_in_redis(trainer), [], trainer.store.script
    trainer.store.script = lambda source: (
        lambda keys, arguments: calls.append(keys) or script(source)(keys, arguments)
    )
    await write_control(trainer.kafka, Rollback("films", 1))
    await trainer.registry.reconcile()
    [new] = await blobs_in_redis(trainer)
    assert old != new and {old, new} <= set(calls[-1])


async def test_the_commands_list_roll_back_forget_and_rebuild(rig_for):
    rig = await rig_for()
    rig.command("arms", "add", "films", "a")
    await publish(rig.clients, model_bytes(1), milliseconds())
    refused = rig.command("models", "rollback", "films", check=False)
    assert (refused.returncode, "no earlier model" in refused.stderr) == (2, True)
    first = model_bytes(1)
    await publish(rig.clients, model_bytes(2, users=50_000), milliseconds())
    listed = rig.report("models", "rollback", "films")
    assert (listed["serving"], [v["version"] for v in listed["versions"]]) == (1, [1, 2])
    await rig.wipe_redis()
    assert rig.report("rebuild")["models"] == 1
    assert await rig.serving("films") == (1, first)
    assert "serving" in rig.command("models", "rollback", "films", "--lift").stdout
    assert rig.report("forget", "ann") == {"users": 1, "models": 2}
    assert len(Model.from_bytes((await rig.serving("films"))[1]).user_keys) == 49_999
