"""Slates and context, from the request to the outcomes."""

import pytest

from upperhand.admin.forget import forget
from upperhand.ledger.choosing.slates import positions_of
from upperhand.ledger.counters.mirror import Mirror
from upperhand.runtime.health import health

SLATES = {"arms": list("abcdef"), "slate": 3}


def names(selection):
    return [place["arm"] for place in selection["slate"]]


def places_of(rig):
    return [(o["position"], o["arm"], o["reward"]) for o in rig.published["outcomes"]]


async def test_a_slate_has_distinct_arms_and_a_repeat_gets_the_same(make_rig):
    rig = await make_rig(**SLATES)
    whole, short, few = await rig.select(
        {"id": "1"}, {"id": "2", "count": 2}, {"id": "3", "arms": ["a", "b"], "exclude": ["b"]}
    )

    assert [len(set(names(s))) for s in (whole, short, few)] == [3, 2, 1]
    assert whole["slate"][0] == {"arm": whole["arm"], "propensity": whole["propensity"]}
    assert await rig.over_http({"id": "1", "count": 1}, {"id": "2"}) == [whole, short]
    assert (await rig.total("selections"), (await rig.status())["open"]) == (6, 3)


async def test_only_the_places_that_were_seen_are_pulls(make_rig):
    rig = await make_rig(**SLATES | {"slate": 5})
    [selection] = await rig.select({"id": "1"})
    arms = names(selection)
    for positions in [1], [1, 2], [], [9]:
        rig.append("impressions", {"id": "1", "positions": positions})
    absent = next(arm for arm in SLATES["arms"] if arm not in arms)
    for reward in {"position": 2}, {"arm": arms[3]}, {"position": 6}, {"arm": absent}, {}:
        rig.append("rewards", {"id": "1", **reward})
    await rig.close(30_000)

    status = await rig.status()
    assert places_of(rig) == [(1, arms[0], 0), (2, arms[1], 1), (4, arms[3], 1)]
    drawn = [selection["slate"][at]["propensity"] for at in (0, 1, 3)]
    assert [outcome["propensity"] for outcome in rig.published["outcomes"]] == drawn
    assert (await rig.total("pulls"), status["outcomes"], status["unmatched"]) == (3, 3, 2)
    assert "`position` or `arm`" in rig.published["rejected"][0]["reason"]


@pytest.mark.parametrize("was_selected", [False, True])
async def test_an_impression_may_name_a_slate_that_was_chosen_elsewhere(make_rig, was_selected):
    rig = await make_rig(**SLATES)
    if was_selected:
        await rig.select({"id": "1", "arms": ["a", "b", "c"]})
    rig.append("rewards", {"id": "1", "position": 2})
    rig.append("impressions", {"id": "1", "slate": ["f", "e"]}, partition=1)
    await rig.close(30_000)

    assert places_of(rig) == [(1, "f", 0), (2, "e", 1)]
    assert await rig.total("selections") == 3 * was_selected


@pytest.mark.parametrize("way", ["kafka", "http", "http without Redis"])
async def test_slates_and_context_come_back_after_a_wipe(make_rig, way):
    rig, request = await make_rig(**SLATES, context=True), {"id": "1", "context": {"hour": 9}}
    if way == "http without Redis":
        health.down("Redis", "it is away", seen_by="test")
    [selection] = await (rig.select if way == "kafka" else rig.over_http)(request)
    health.up("Redis", seen_by="test")
    await rig.selector.batcher.publish()
    rig.append("impressions", {"id": "1"})
    rig.append("rewards", {"id": "1", "position": 3})
    await rig.close(2000)
    await rig.checkpoint()
    await rig.wipe()
    await rig.rebuild()
    await rig.close(30_000)

    assert places_of(rig) == list(zip([1, 2, 3], names(selection), [0, 0, 1], strict=True))
    assert [outcome["context"] for outcome in rig.published["outcomes"]] == [{"hour": 9}] * 3
    assert "context" not in selection


async def test_position_bias_is_learned_from_the_counters(make_rig):
    rig = await make_rig(**SLATES | {"slate": 2}, policy="even", count_on="selection")
    await rig.select(*({"id": n} for n in range(2000)))
    for position, every in (1, 2), (2, 10):
        for n in range(0, 2000, every):
            rig.append("rewards", {"id": n, "position": position})
    await rig.close(30_000)
    await rig.checkpoint()
    await rig.wipe()
    await rig.rebuild()
    roster = (await Mirror.load(rig.store)).rosters["e"]

    bias = positions_of(roster, rig.config.experiments["e"]).bias
    assert bias.tolist() == pytest.approx([1, 0.2], abs=0.02)


async def test_only_the_listed_keys_of_a_context_are_stored(make_rig):
    rig = await make_rig(context=["device"], count_on="selection")
    context = {"device": "phone", "address": {"street": "Mill Lane"}}
    await rig.select({"id": "1", "context": context}, {"id": "2", "context": {"device": {}}})
    rig.append("impressions", {"id": "3", "arm": "a", "user": "u", "context": context})
    await rig.close(30_000)

    found = [(o["id"], o.get("user"), o["context"]) for o in rig.published["outcomes"]]
    assert sorted(found) == [("1", None, {"device": "phone"}), ("3", "u", {"device": "phone"})]
    assert "`context`" in rig.published["rejected"][0]["reason"]


async def test_forgetting_a_user_drops_their_context(make_rig):
    rig, fields = await make_rig(context=True, count_on="selection"), {"context": {"town": "Ely"}}
    await rig.select({"id": "before", "user": "u", **fields})
    await forget(rig.kafka, ["u"])
    await rig.session.catch_up()
    await rig.over_http({"id": "after", "user": "u", **fields})
    await rig.selector.batcher.publish()
    await rig.close(30_000)

    assert len(rig.published["outcomes"]) == 2
    assert "Ely" not in str(rig.published)
