"""Stored models, rollbacks and erasures, with no trainer running."""

import asyncio
import json
from pathlib import Path

import numpy as np
import pytest

from upperhand.admin.forget import forget
from upperhand.admin.models import history_of, lift_rollback, open_shelf, restore, roll_back
from upperhand.factorization import Model
from upperhand.log import Omissions
from upperhand.models import blobs as archive
from upperhand.models.history import (
    Findings,
    Run,
    Version,
    as_value,
    blobs_of,
    histories_of,
)
from upperhand.runtime.clock import milliseconds
from upperhand.runtime.errors import BadInput
from upperhand.runtime.user_keys import user_keys
from upperhand.store.connection import Store
from upperhand.store.models import CHUNK_BYTES, Models
from upperhand.streaming.reader import Reader

[ANN] = user_keys(["ann"])
DAY = 24 * 3600 * 1000


def model_bytes(seed, users=3):
    rng = np.random.default_rng(seed)
    keys = np.sort(user_keys(["ann", *map(str, range(users - 1))]))
    factors = rng.random((users, 8)).astype(np.float16)
    arms = rng.random((2, 8), np.float32), np.ones(2, np.float32)
    return Model(keys, factors, ["a"], *arms, *arms, False, 1.0, 5.0).to_bytes()


async def publish(rig, data, age=0):
    """As the timer does, after a run that began before any erasure."""
    async with open_shelf(rig.config) as shelf:
        blob, now = await archive.upload(rig.config, data), milliseconds() - age
        number = await shelf.next_version("films", await history_of(rig.config, "films"))
        run = Run(Findings("served", "it won"), 1.0, None, "mark", now, number, number, time=now)
        version = Version(blob, 0, 100, 0.5, 0.9, time=now)
        await shelf.change(
            {("model", "films", str(number)): as_value(version), ("run", "films"): as_value(run)}
        )
    return number


async def chunks_in_kafka(rig):
    latest = {}
    async with Reader(rig.config) as reader:
        async for _, records in reader.scan_topic(rig.config.topics.models):
            latest |= {record.key: record.value for record in records}
    return [value for value in latest.values() if value]


async def test_a_rollback_holds_through_new_versions_and_a_wipe_until_it_is_lifted(rig_for):
    rig = await rig_for()
    first = model_bytes(1, users=50_000)
    await publish(rig, first)
    refused = rig.command("models", "rollback", "films", check=False)
    assert (refused.returncode, "no earlier model" in refused.stderr) == (2, True)
    await publish(rig, model_bytes(2))
    assert rig.report("models", "rollback", "films")["serving"] == 1
    for seed in range(3, 9):
        await publish(rig, model_bytes(seed))
    assert await rig.serving("films") == (1, first)
    listed = rig.report("models", "list", "films")
    assert [version["version"] for version in listed["versions"]] == [1, 4, 5, 6, 7, 8]

    await rig.wipe_redis()
    assert await restore(rig.config) == {"films": 1}
    assert await rig.serving("films") == (1, first)
    with pytest.raises(BadInput, match="no version 2"):
        await roll_back(rig.config, "films", 2)
    assert "serving" in rig.command("models", "rollback", "films", "--lift").stdout
    assert await rig.serving("films") == (8, model_bytes(8))
    assert len(await chunks_in_kafka(rig)) == 5

    await roll_back(rig.config, "films", 0)
    assert await rig.serving("films") == (None, None)
    assert await publish(rig, model_bytes(9)) == 9


async def test_a_forgotten_user_is_in_no_stored_model_whatever_comes_later(rig_for):
    rig = await rig_for()
    await publish(rig, model_bytes(1))
    await publish(rig, model_bytes(2))
    await asyncio.gather(forget(rig.config, ["ann"]), forget(rig.config, ["nobody"]))

    async def check(expected):
        version, data = await rig.serving("films")
        assert (version, len(Model.from_bytes(data).user_keys)) == (expected, 2)
        async with Store(rig.config) as store:
            [blob] = await store.redis.keys(store.key("models:blob:*"))
            copies = await store.redis.hvals(blob)
        assert not any(ANN.tobytes() in copy for copy in copies + await chunks_in_kafka(rig))

    await check(2)
    await roll_back(rig.config, "films")
    await check(1)
    await rig.wipe_redis()
    await restore(rig.config)
    await check(1)
    await lift_rollback(rig.config, "films")
    await publish(rig, model_bytes(3))
    await check(3)


async def test_no_version_outlives_retention_even_if_a_rollback_names_it(rig_for, monkeypatch):
    rig = await rig_for(retention="10d")
    for seed, days in (1, 9), (2, 8), (3, 1):
        await publish(rig, model_bytes(seed), age=days * DAY)
    await roll_back(rig.config, "films", 1)
    async with open_shelf(rig.config) as shelf, Store(rig.config) as store:
        contents = await shelf.read()
        assert await shelf.is_settled(contents)
        monkeypatch.setattr("upperhand.log.reading.milliseconds", lambda: milliseconds() + 3 * DAY)
        assert not await shelf.is_settled(contents)
        assert list((await shelf.settle()).histories["films"].versions) == [3]
        assert await store.redis.keys(store.key("models:blob:*")) == []
    assert await chunks_in_kafka(rig) == [model_bytes(3)]
    assert await rig.serving("films") == (None, None)
    await lift_rollback(rig.config, "films")
    assert await rig.serving("films") == (3, model_bytes(3))


async def test_bytes_that_are_deleted_while_they_are_staged_expire_and_never_serve(rig_for):
    rig = await rig_for()
    async with Store(rig.config) as store:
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


async def test_the_rebuild_command_restores_the_model_that_served(rig_for):
    rig = await rig_for()
    rig.command("arms", "add", "films", "a")
    await publish(rig, model_bytes(1))
    await publish(rig, model_bytes(2))
    await roll_back(rig.config, "films")
    await rig.wipe_redis()
    assert rig.report("rebuild")["models"] == 1
    assert await rig.serving("films") == (1, model_bytes(1))


async def test_a_version_whose_bytes_kafka_has_lost_is_dropped_and_its_number_not_reused(rig_for):
    rig = await rig_for()
    await publish(rig, model_bytes(1))
    async with open_shelf(rig.config) as shelf:
        await archive.delete(rig.config, (await shelf.read()).blobs)
    await rig.wipe_redis()
    assert await restore(rig.config) == {}
    assert await publish(rig, model_bytes(2)) == 2


def test_control_records_of_the_first_format_still_open_and_newer_ones_are_refused():
    sample = json.loads(Path(__file__).with_name("samples").joinpath("control-1.json").read_text())
    control = {tuple(key): value for key, value in sample}
    history = histories_of(control)["films"]
    assert (history.serving, history.last_version, history.retrain_is_wanted) == (1, 2, True)
    assert blobs_of(control)[history.versions[1].blob].chunks == 3
    omissions = Omissions.of(control)
    assert (omissions.erased.tolist(), omissions.periods) == ([ANN], ((1000, 2000),))
    with pytest.raises(BadInput, match="format version 2"):
        histories_of({("rollback", "films"): {"format": 2}})
