from collections import Counter

import pytest

from upperhand.admin.arms import change_arm
from upperhand.runtime import limits

RATING = {"reward_type": "rating", "min": 1, "max": 5}


async def pause(rig, arm, change="pause"):
    await change_arm(rig.kafka, "e", arm, change)
    await rig.session.mirror.refresh()


async def outcomes(rig):
    await rig.close(60_000)
    return rig.published["outcomes"]


async def test_a_repeated_request_gets_the_same_selection(make_rig):
    rig = await make_rig(arms=[str(n) for n in range(50)])
    [first] = await rig.select({"id": "1", "user": "u"})
    rig.now += 5000
    repeats = {"id": "1", "user": "u"}, {"id": 1, "user": "u", "arms": []}
    assert await rig.select(*repeats) == [first, first]


async def test_an_outcome_has_the_first_requests_user_however_its_id_came_due(make_rig):
    rig = await make_rig()
    rig.append("impressions", {"id": "1", "user": "shown"}, time=-2000)
    await rig.read()
    await rig.select({"id": "1", "user": "first"}, {"id": "1", "user": "second"})
    rig.now += 1000
    await rig.select({"id": "1", "user": "third"}, {"id": "2"})
    await rig.close(9000)
    assert [outcome["user"] for outcome in await outcomes(rig)] == ["first"]


async def test_a_repeat_gets_no_arm_while_its_arm_is_paused(make_rig):
    rig = await make_rig()
    [first] = await rig.select({"id": "1"})
    await pause(rig, first["arm"])
    nothing = {"arm": None, "propensity": None, "reason": "paused"}
    assert await rig.select({"id": "1"}) == [first | nothing]
    await pause(rig, first["arm"], "resume")
    assert await rig.select({"id": "1"}) == [first]


@pytest.mark.parametrize("policy", ["ucb", "ucb1", "thompson", "even"])
async def test_a_paused_arm_leaves_the_policy_the_holdout_and_overload(make_rig, policy):
    rig = await make_rig({"max_open": 150}, policy=policy, holdout=0.5)
    await pause(rig, "a")
    requests = [{"id": n, "user": n} | ({"arms": ["a", "b"]} if n % 2 else {}) for n in range(300)]
    selections = await rig.select(*requests)
    assert {(s["arm"], round(s["propensity"], 9)) for s in selections} == {("b", 1)}
    assert Counter(s.get("reason") for s in selections) == {None: 150, "overloaded": 150}
    assert {s.get("holdout") for s in selections} == {True, None}


async def test_an_overloaded_request_is_not_recorded_and_room_returns_with_closing(make_rig):
    rig = await make_rig({"max_open": 1})
    await rig.select({"id": "1"}, {"id": "2"})
    rig.append("rewards", {"id": "2"})
    await rig.read()
    status = await rig.status()
    assert (status["open"], status["unmatched"]) == (1, 1)
    assert sum(arm["selections"] for arm in status["arms"].values()) == 1
    assert await outcomes(rig) == []
    assert "reason" not in (await rig.select({"id": "3"}))[0]


async def test_only_eligible_arms_are_offered_and_the_outcome_says_which(make_rig):
    rig = await make_rig(arms=["a", "b", "7", "d"], count_on="selection")
    only, rest, both, empty, unknown = await rig.select(
        {"id": "only", "arms": [7, "7", "unheard of"]},
        {"id": "rest", "exclude": ["a", "b", 7]},
        {"id": "both", "arms": ["a", "b"], "exclude": ["a"]},
        {"id": "empty", "arms": []},
        {"id": "unknown", "arms": ["z"]},
    )
    assert [s["arm"] for s in (only, rest, both)] == ["7", "d", "b"]
    for s in empty, unknown:
        assert (s["arm"], s["propensity"], s["reason"]) == (None, None, "no_eligible_arm")
    found = {o["id"]: (o["eligible"], o.get("arms"), o.get("exclude")) for o in await outcomes(rig)}
    assert found == {
        "only": (1, ["7"], None),
        "rest": (1, None, ["a", "b", "7"]),
        "both": (1, ["b"], None),
    }


async def test_a_users_place_in_the_holdout_is_stable(make_rig):
    rig = await make_rig(holdout=0.25)
    selections = await rig.select(*({"id": n, "user": n % 1000} for n in range(3000)))
    places = {(s["user"], s.get("holdout", False)) for s in selections}
    assert len(places) == 1000
    assert 200 < sum(held for _, held in places) < 300
    held = {(s["policy"], s["propensity"]) for s in selections if s.get("holdout")}
    assert held == {("even", 0.5)}


async def test_another_arm_shown_is_credited_without_the_selections_propensity(make_rig):
    rig = await make_rig()
    [selection] = await rig.select({"id": "1", "arms": ["a"]})
    rig.append("rewards", {"id": "1"}, time=2)
    await rig.read()
    rig.append("impressions", {"id": "1", "arm": "b", "user": "u"}, time=1)
    [outcome] = await outcomes(rig)
    assert (outcome["arm"], outcome["selected"], outcome["user"]) == ("b", "a", "u")
    assert outcome["time"] == selection["time"]
    assert not {"propensity", "policy"} & outcome.keys()
    arms = (await rig.status())["arms"]
    assert [arms["a"]["pulls"], arms["b"]["pulls"], arms["b"]["reward_sum"]] == [0, 1, 1]


async def test_an_impression_that_confirms_the_arm_keeps_the_selections_propensity(make_rig):
    rig = await make_rig()
    [selection] = await rig.select({"id": "1"})
    rig.append("impressions", {"id": "1", "arm": selection["arm"], "propensity": 0.01})
    assert await outcomes(rig) == [selection | {"reward": 0}]


async def test_a_choice_made_elsewhere_brings_its_arm_and_propensity(make_rig):
    rig = await make_rig(arms=None)
    rig.append("impressions", {"id": "1", "arm": 42, "propensity": 0.25})
    [outcome] = await outcomes(rig)
    assert (outcome["arm"], outcome["propensity"], outcome["reward"]) == ("42", 0.25, 0)
    assert (await rig.select({"id": "2"}))[0]["arm"] == "42"


async def test_a_decision_does_not_close_while_a_partition_is_unread(make_rig):
    rig = await make_rig()
    await rig.select({"id": "1"})
    rig.append("rewards", {"id": "1"}, time=9_999)
    rig.now += 50_000
    await rig.selector.ends.note(rig.session)
    await rig.read({key: (at, at) for key, at in rig.position.items()})
    await rig.selector.closer.close(rig.session)
    assert (await rig.status())["open"] == 1
    assert [outcome["reward"] for outcome in await outcomes(rig)] == [1]


async def test_a_rating_with_no_decision_feeds_only_the_log(make_rig):
    rig = await make_rig(**RATING)
    for _ in range(2):
        rig.append("rewards", {"user": 7, "arm": "a", "reward": 4})
    await rig.read()
    assert (len(rig.published["outcomes"]), (await rig.status())["outcomes"]) == (2, 2)
    first, second = await outcomes(rig)
    assert first["id"] != second["id"]
    assert (first["user"], first["arm"], first["reward"]) == ("7", "a", 4)
    status = await rig.status()
    assert (status["outcomes"], status["arms"]["a"]["pulls"]) == (2, 0)


async def test_a_flood_of_feedback_for_one_id_is_bounded_and_the_latest_rating_counts(make_rig):
    rig = await make_rig(**RATING)
    await rig.select({"id": "1"})
    for n in range(3000):
        rig.append("impressions", {"id": "1", "user": "u"}, time=n)
        rig.append("rewards", {"id": "1", "reward": 5 if n == 2999 else 1}, time=n)
    await rig.read()
    await rig.close(3000)
    [record] = await rig.store.redis.hvals(rig.session.mirror.ledger.key("records"))
    assert len(record) < 2 * limits.FEEDBACK_IN_DECISION * 25
    assert (await rig.status())["unmatched"] == 6000 - 2 * limits.FEEDBACK_IN_DECISION - 1
    assert [outcome["reward"] for outcome in await outcomes(rig)] == [5]


async def test_a_commit_whose_reply_is_lost_is_applied_and_answered_once(make_rig, monkeypatch):
    rig = await make_rig()
    await rig.select({"id": "warm"})
    real, lost = rig.store.redis.evalsha, []

    async def lossy(*arguments):
        reply = await real(*arguments)
        if not lost and len(reply[-1]) == 2 and reply[-1][1]:
            lost.append(reply)
            raise ConnectionResetError
        return reply

    monkeypatch.setattr(rig.store.redis, "evalsha", lossy)
    assert [s["id"] for s in await rig.select({"id": "1"})] == ["1"]
    assert lost
    assert sum(arm["selections"] for arm in (await rig.status())["arms"].values()) == 2


async def test_output_left_in_the_outbox_is_published_again_unchanged(make_rig, monkeypatch):
    rig = await make_rig(**RATING)
    with monkeypatch.context() as patch:
        patch.setattr(rig.session.mirror.ledger, "delivered", lambda entry: None)
        rig.append("rewards", {"user": 7, "arm": "a", "reward": 4})
        rig.append("rewards", b"nonsense")
        await rig.select({"id": "1", "user": "u"}, {"id": "1"}, {"id": "2", "arms": []})
        await rig.close(1000)
    once, counted = {topic: own[:] for topic, own in rig.published.items()}, await rig.status()
    await rig.selector.closer.adopt(rig.session, age=0)
    assert all(once.values())
    assert rig.published == {topic: messages * 2 for topic, messages in once.items()}
    assert await rig.status() == counted
    assert not await rig.store.redis.exists(rig.session.mirror.ledger.key("outbox"))


async def test_a_decision_that_is_put_off_closes_though_the_next_claim_reaches_less_far(
    make_rig, monkeypatch
):
    rig = await make_rig(count_on="selection")
    await rig.select({"id": "1"})
    ledger, read, grown = rig.session.mirror.ledger, rig.session.mirror.ledger.read, []

    async def read_and_grow(keys=b""):
        found = await read(keys)
        if keys and not grown:
            grown.append(keys)
            rig.append("impressions", {"id": "1"})
            await rig.read()
            rig.selector.ends.noted_at -= 15_000  # as an old batch that is unsettled would do
        return found

    monkeypatch.setattr(ledger, "read", read_and_grow)
    await rig.close(20_000)
    await rig.close(60_000)

    assert ((await rig.status())["open"], len(rig.published["outcomes"])) == (0, 1)
