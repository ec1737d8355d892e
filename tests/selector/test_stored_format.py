"""What an earlier release left in Redis must open whole. A new format adds a sample."""

import json
from pathlib import Path

import pytest

from upperhand.runtime.errors import BadInput
from upperhand.store.mirror import Mirror
from upperhand.store.records import FORMAT

SAMPLES = Path(__file__).with_name("samples")
EXPERIMENT = {"arms": ["a", "b", "c"], "reward_type": "amount", "max": 10}


async def restore(rig, sample):
    """The sample holds, for each key, the command that fills it, with bytes as Latin-1."""
    await rig.store.redis.delete(*await rig.keys())
    for name, (command, *arguments) in sample.items():
        arguments = [text.replace("PREFIX", rig.config.prefix) for text in arguments]
        encoded = [text.encode("latin-1") for text in arguments]
        await rig.store.redis.execute_command(command, rig.store.key(name), *encoded)
    await rig.restart()


async def test_a_ledger_of_format_1_carries_on(make_rig):
    rig = await make_rig(**EXPERIMENT)
    await restore(rig, json.loads((SAMPLES / "ledger-1.json").read_text()))
    status = await rig.status()
    assert (status["open"], status["arms"]["c"]["state"]) == (5, "paused")
    assert [arm["pulls"] for arm in status["arms"].values()] == [3, 1, 0]

    for _ in range(4):
        rig.append("requests", {"id": "counted already"}, time=-5)
    rig.append("requests", {"id": "selected", "user": "ann"})
    rig.append("rewards", {"id": "selected", "reward": 2}, time=5, partition=1)
    await rig.read()
    await rig.close(60_000)
    rig.now = 2**42  # when the outbox's entries are long abandoned
    await rig.closer.close(rig.keeper.session)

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
