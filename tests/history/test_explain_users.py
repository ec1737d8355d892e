"""`explain` on sticky users, orders and slates."""

import pytest

from upperhand.cli.explain import _lines
from upperhand.reports.explain import explain
from upperhand.runtime.errors import BadInput


async def told(rig, id_):
    return "\n".join(_lines(await explain(rig.kafka, "e", id_)))


async def test_it_tells_why_an_arm_was_kept_and_which_decision_got_an_order(make_rig):
    rig = await make_rig(sticky="1h", rewards_by="user", reward_type="amount", max=100)
    for visit in 1, 2:
        [selection] = await rig.select({"id": f"visit-{visit}", "user": "u"})
        await rig.close(2000 * visit - 1000)
        rig.append("rewards", {"user": "u", "reward": visit, "reward_id": f"order-{visit}"})
        await rig.close(2000 * visit)
    rig.append("rewards", {"user": "v", "reward": 3, "reward_id": "order-3"})

    first, second = await told(rig, "visit-1"), await told(rig, "order-2")
    assert '"order-1", "user": "u"}, which went to this decision' in first
    assert '"order-2", "user": "u"}, which went to decision visit-2' in first
    assert second.startswith("Decision visit-2 of e is open")
    assert f"the user was last given {selection['arm']}, in decision visit-1" in second
    assert "who keeps that arm" in second
    with pytest.raises(BadInput, match="no open decision"):
        await told(rig, "order-3")


async def test_it_tells_of_each_place_of_a_slate(make_rig):
    rig = await make_rig({"retention": "36500d"}, slate=2)
    [selection] = await rig.select({"id": "1"})
    rig.append("impressions", {"id": "1"})
    rig.append("rewards", {"id": "1", "position": 2})
    await rig.close(30_000)

    text, (first, second) = await told(rig, "1"), (place["arm"] for place in selection["slate"])
    assert f"Outcome: {first} was shown in position 1, and earned 0." in text
    assert f"Outcome: {second} was shown in position 2, and earned 1." in text
    assert "Earlier decisions" not in text
