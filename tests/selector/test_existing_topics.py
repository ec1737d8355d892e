import json

from upperhand.reports.explain import explain

INPUTS = [
    {
        "kind": kind,
        "topic": "shop.events",
        "experiment": "e",
        "where": {"event.type": types},
        "fields": {"id": "context.decision", "user": "context.visitor.id", **fields},
    }
    for kind, types, fields in [
        ("request", "page", {}),
        ("impression", ["view", "hover"], {"arm": "event.item"}),
        ("reward", "order", {"reward": "event.total-price"}),
    ]
]


def event(kind, decision="1", visitor=None, **details):
    return {
        "event": {"type": kind, **details},
        "context": {"decision": decision, "visitor": visitor},
    }


async def test_one_topic_of_nested_events_feeds_the_whole_loop(make_rig):
    rig = await make_rig({"inputs": INPUTS}, reward_type="amount", max=100)
    for message in [
        event("page", visitor={"id": 7}),
        event("hover", item="b"),
        event("order", **{"total-price": 12.5}),
        event("logout", decision=["not", "ours"]),
        {"event": "a shape of its own"},
    ]:
        rig.append("shop.events", message)
    await rig.read()
    await rig.close(60_000)
    [outcome] = rig.published["outcomes"]
    assert (outcome["id"], outcome["user"], outcome["arm"]) == ("1", "7", "b")
    assert outcome["reward"] == 12.5
    assert rig.published["rejected"] == []


async def test_a_matching_event_that_lacks_a_field_is_rejected_with_the_path(make_rig):
    rig = await make_rig({"inputs": INPUTS})
    rig.append("shop.events", {"event": {"type": "view"}})
    await rig.read()
    [rejected] = rig.published["rejected"]
    assert "id from context.decision" in rejected["reason"]
    assert "missing required field `id`" in rejected["reason"]


async def test_each_rating_of_a_list_counts_and_the_last_for_a_decision_wins(make_rig):
    rig = await make_rig(reward_type="rating", min=1, max=5)
    unprompted = [{"user": user, "arm": "a", "reward": 3} for user in "xy"]
    for_decision = [{"id": "1", "reward": stars} for stars in (4, 5, 1, 2)]
    ratings = [{"experiment": "e"} | rating for rating in unprompted + for_decision]
    rig.append("impressions", {"id": "1", "arm": "a"})
    rig.append("rewards", json.dumps(ratings).encode())
    await rig.read()
    await rig.close(60_000)
    rewards = {outcome["id"]: outcome["reward"] for outcome in rig.published["outcomes"]}
    assert sorted(rewards.values()) == [2, 3, 3]


async def test_explain_lists_a_mapped_message_that_was_rejected(make_rig):
    rig = await make_rig({"inputs": INPUTS}, reward_type="amount", max=100)
    rig.append("shop.events", event("page"))
    rig.append("shop.events", event("order", **{"total-price": "much"}))
    await rig.read()

    story = await explain(rig.kafka, "e", "1")

    assert story.state == "open"
    assert [(e.kind, bool(e.rejected)) for e in story.events] == [
        ("request", False),
        ("message", True),
    ]
