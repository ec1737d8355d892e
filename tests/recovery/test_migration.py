"""What an earlier release left in Redis must open whole. A new format adds a sample."""

import json
from pathlib import Path

import pytest

from tests.support.rig import rigged
from upperhand.ledger.counters.mirror import Mirror
from upperhand.recovery.migration import convert
from upperhand.recovery.migration.format1 import OldLedger
from upperhand.runtime.errors import BadInput
from upperhand.store.lifecycle import FORMAT

SAMPLES = Path(__file__).with_name("samples")
EXPERIMENT = {
    "arms": ["a", "b", "c"],
    "count_on": "impression",
    "window": "10s",
    "reward_type": "amount",
    "max": 10,
}


class Killed(BaseException):
    """It stands for the death of the process."""


@pytest.fixture
async def rig(redis_server):
    """Redis holds the sample: for each key, the command that fills it, with bytes as Latin-1."""
    async with rigged(redis_server.url, EXPERIMENT, start=False) as rig:
        for name, (command, *texts) in json.loads((SAMPLES / "ledger-1.json").read_text()).items():
            arguments = [text.replace("PREFIX", rig.config.prefix) for text in texts]
            encoded = [text.encode("latin-1") for text in arguments]
            await rig.store.redis.execute_command(command, rig.store.key(name), *encoded)
        await rig.kafka.ensure_topics()
        for topic, counted in ("requests", 4), ("impressions", 3), ("rewards", 2):
            for _ in range(counted):
                rig.append(topic, {"id": "counted already"}, time=-5)
        yield rig


async def is_as_in_the_sample(rig):
    status = await rig.status()
    assert (status["open"], status["arms"]["c"]["state"]) == (5, "paused")
    assert [arm["pulls"] for arm in status["arms"].values()] == [3, 1, 0]
    assert [arm["reward_sum"] for arm in status["arms"].values()] == [1.5, 0, 0]


@pytest.mark.parametrize(
    "dies_in",
    [
        None,
        (convert, "write_control"),
        (convert, "_append"),
        (convert.spare, "put_in_use"),
        (OldLedger, "delete"),
    ],
    ids=lambda place: place[1] if place else "no death",
)
async def test_a_ledger_of_format_1_carries_on(rig, monkeypatch, dies_in):
    await is_as_in_the_sample(rig)
    if dies_in:

        async def die(*_, **__):
            raise Killed

        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(*dies_in, die)
            await rig.restart()
        await is_as_in_the_sample(rig)
    await rig.restart()
    await is_as_in_the_sample(rig)
    assert not {rig.store.key(name).encode() for name in ("open", "totals")} & {*await rig.keys()}

    rig.append("requests", {"id": "selected", "user": "ann"})
    rig.append("rewards", {"id": "selected", "reward": 2}, time=5, partition=1)
    await rig.read()
    await rig.close(60_000)

    assert {(s["id"], s["arm"]) for s in rig.published["selections"]} == {
        (id_, "a") for id_ in ("selected", "pulled", "confirmed", "rewarded")
    }
    outcomes = {o["id"]: (o["arm"], o["reward"], o.get("user")) for o in rig.published["outcomes"]}
    assert outcomes == {
        "selected": ("a", 2, "ann"),
        "pulled": ("a", 0, "ann"),
        "confirmed": ("a", 0, "ann"),
        "rewarded": ("a", 1.5, "ann"),
        "elsewhere": ("b", 0, "bo"),
    }
    status = await rig.status()
    assert (status["open"], status["outcomes"], status["unmatched"]) == (0, 5, 1)


async def test_a_newer_format_is_refused_by_name(make_rig):
    rig = await make_rig()
    await rig.store.redis.hset(rig.store.key("state"), "format", FORMAT + 1)
    with pytest.raises(BadInput, match=f"format {FORMAT + 1}, and this release reads format"):
        await Mirror.load(rig.store)
