from pathlib import Path

import msgspec
import numpy as np
import pytest

from tests.context.logs import ARMS, by_device, device, expected, favourite, outcomes, trained
from upperhand.factorization import UnreadableModel
from upperhand.messages import Outcome, to_time
from upperhand.personal.model import PersonalModel
from upperhand.runtime.user_keys import user_keys

FIRST = np.zeros(1, np.int32)


@pytest.fixture(scope="module")
def device_log():
    return outcomes(device, by_device)


def test_it_learns_each_arms_rate_in_each_context(device_log):
    findings, model = trained(device_log)
    assert (findings.result, findings.rows) == ("served", 6000)
    assert findings.score < findings.baseline_score * 1.05
    assert expected(model, {"device": "desk"}) == pytest.approx([0.1, 0.3, 0.1], abs=0.04)
    for unknown in None, {"device": "watch"}, {"other": 1}:
        assert expected(model, unknown) == pytest.approx([0.16] * 3, abs=0.05)


@pytest.mark.parametrize(
    ("value_of", "likes_a", "for_a", "for_b"),
    [
        (lambda rng: 1e12 * rng.lognormal(0, 3), lambda x: x > 1e12, 1e14, 1e10),
        (lambda rng: int(rng.integers(24)), lambda hour: 9 <= hour < 17, 12, 22),
        (lambda rng: str(rng.integers(1000)), lambda text: int(text) > 500, 900, "100"),
        (lambda rng: bool(rng.integers(2)), bool, True, False),
        (lambda rng: rng.random() if rng.integers(2) else None, lambda x: x is None, None, 0.5),
        (lambda rng: rng.random() if rng.integers(2) else "n/a", lambda x: x == "n/a", "n/a", 0.5),
        (
            lambda rng: [f"t{n}" for n in rng.choice(12, 4, replace=False)],
            lambda tags: "t5" in tags,
            ["t1", "t5"],
            ["t1", "t2"],
        ),
    ],
    ids=["huge", "hour", "number as text", "flag", "missing", "mixed", "list"],
)
def test_any_kind_of_value_teaches_it(value_of, likes_a, for_a, for_b):
    def context(rng):
        return {"x": value_of(rng), "session": f"s{rng.integers(2**60)}"}

    log = outcomes(context, lambda c, arm: 0.1 + 0.25 * (arm == "ba"[likes_a(c["x"])]), 3000)
    _, model = trained(log)
    assert [favourite(model, {"x": value}) for value in (for_a, for_b)] == ["a", "b"]


def test_it_learns_what_two_numbers_do_only_together():
    def context(rng):
        return {"x": rng.normal(), "y": rng.normal()}

    log = outcomes(context, lambda c, arm: 0.1 + 0.3 * (arm == "ba"[c["x"] * c["y"] > 0]))
    _, model = trained(log)
    corners = [(1, 1), (-1, -1), (1, -1), (-1, 1)]
    assert [favourite(model, {"x": x, "y": y}) for x, y in corners] == list("aabb")


def test_context_that_does_not_tell_arms_apart_serves_no_model():
    rates = {"a": 0.1, "b": 0.12, "c": 0.08}
    findings, model = trained(outcomes(device, lambda _, arm: rates[arm]))
    assert (findings.result, model) == ("not_better", None)
    keen = outcomes(device, lambda c, arm: rates[arm] * (2 if c["device"] == "desk" else 1))
    findings, model = trained(keen)
    assert (findings.reason, model) == ("the context moves all arms alike", None)


def test_a_short_or_silent_log_is_skipped(device_log):
    for log in [], device_log[:20], outcomes(device, lambda *_: 0, 200):
        findings, model = trained(log)
        assert (findings.result, model) == ("skipped", None)


def test_a_log_with_no_context_serves_no_model():
    findings, _ = trained(outcomes(lambda rng: None, lambda *_: 0.2, 500))
    assert findings.result == "not_better"


def test_keys_that_are_no_longer_listed_are_not_used(device_log):
    assert trained(device_log, context=["noise"])[1] is None


def test_it_learns_amounts_and_ratings_in_their_own_units(device_log):
    rng, replace = np.random.default_rng(1), msgspec.structs.replace
    orders = [replace(o, reward=o.reward * rng.uniform(20, 60)) for o in device_log]
    _, model = trained(orders, reward_type="amount", max=10_000)
    assert expected(model, {"device": "desk"}) == pytest.approx([4, 12, 4], abs=1.6)

    stars = [1 + rng.binomial(4, 2 * by_device(o.context, o.arm) + 0.1) for o in device_log]
    pairs = zip(device_log, stars, strict=True)
    ratings = [replace(o, reward=float(s) if rng.random() < 0.3 else None) for o, s in pairs]
    _, model = trained(ratings, reward_type="rating", min=1, max=5)
    assert expected(model, {"device": "desk"}) == pytest.approx([2.2, 3.8, 2.2], abs=0.2)


def test_a_few_large_orders_are_not_a_pattern():
    rng = np.random.default_rng(2)
    log = outcomes(lambda rng: {"city": f"c{rng.integers(100)}"}, lambda *_: 0.1)
    orders = [msgspec.structs.replace(o, reward=o.reward * rng.lognormal(3, 1.2)) for o in log]
    assert trained(orders, reward_type="amount", max=10_000)[1] is None


def test_one_heavy_user_is_not_a_pattern():
    log = outcomes(device, lambda *_: 0.1, user=lambda rng: f"u{rng.integers(3000)}")
    bot = {"user": "bot", "policy": "even", "context": {"device": "desk", "noise": 0.0}}
    log += [Outcome("shop", f"b{n}", "a", 1.0, to_time(n), **bot) for n in range(0, 6000, 4)]
    _, model = trained(log)
    assert model is None or not model.context or expected(model, {"device": "desk"})[0] < 0.2


def test_a_new_arm_starts_from_what_its_like_have_earned():
    arms = [f"{brand}{n}" for brand in "xy" for n in range(5)]
    features = {arm: {"brand": arm[0]} for arm in arms}

    def rate(context, arm):
        return 0.3 if (context["device"] == "phone") == (arm[0] == "x") else 0.1

    _, model = trained(outcomes(device, rate, arms=arms), features)
    new = {"arms": ["new x", "new y"], "features": [{"brand": "x"}, {"brand": "y"}]}
    assert expected(model, {"device": "phone"}, **new) == pytest.approx([0.3, 0.1], abs=0.05)
    assert expected(model, {"device": "desk"}, **new) == pytest.approx([0.1, 0.3], abs=0.05)

    log = outcomes(lambda rng: None, lambda _, arm: 0.3 if arm[0] == "x" else 0.1, arms=arms)
    _, model = trained(log, features, context=False)
    assert expected(model, None, **new) == pytest.approx([0.3, 0.1], abs=0.05)


def test_history_that_was_targeted_by_context_does_not_mislead():
    """The old rules showed the worse arm to members, who click on anything."""
    rng, log = np.random.default_rng(3), []
    for row in range(20_000):
        member = bool(rng.integers(2))
        arm = "a" if rng.random() < (0.9 if member else 0.1) else "b"
        reward = float(rng.random() < (0.2 if member else 0.04) * {"a": 1, "b": 1.4}[arm])
        more = {"imported": True, "context": {"member": member}}
        log.append(Outcome("shop", f"d{row}", arm, reward, to_time(row), **more))
    means = np.array([np.mean([o.reward for o in log if o.arm == arm]) for arm in "ab"])
    assert means[0] > 2 * means[1]

    _, model = trained(log)
    for member in True, False:
        reading = model.read(user_keys([None]), [{"member": member}])
        a, b = means * reading.affinity(FIRST, model.arm_rows(["a", "b"]))[0]
        assert b / a == pytest.approx(1.4, abs=0.3)


def test_an_arm_is_not_credited_in_contexts_where_the_old_rules_hardly_showed_it():
    rng, log = np.random.default_rng(0), []
    usual = {"phone": ("c", 0.02), "desk": ("b", 0.2), "tablet": ("a", 0.06)}
    for row in range(30_000):
        context = device(rng)
        arm, rate = usual[context["device"]]
        arm = arm if rng.random() < 0.9 else ARMS[rng.integers(3)]
        reward = float(rng.random() < rate * {"a": 1, "b": 0.7, "c": 1.3}[arm])
        more = {"imported": True, "context": context}
        log.append(Outcome("shop", f"d{row}", arm, reward, to_time(row), **more))
    _, model = trained(log)
    assert "b" not in [favourite(model, {"device": kind}) for kind in usual]


def test_one_key_among_the_most_that_there_may_be_is_found():
    def context(rng):
        return {f"k{n}": int(value) for n, value in enumerate(rng.integers(2, size=256))}

    _, model = trained(outcomes(context, lambda c, arm: 0.1 + 0.5 * (arm == "ab"[c["k99"]]), 800))
    assert [favourite(model, {"k99": value}) for value in (0, 1)] == ["a", "b"]


def test_a_position_is_not_taken_for_the_contexts_doing():
    """Phones see arm a in the first place, which earns three times as much."""
    rng, log = np.random.default_rng(4), []
    for row in range(4000):
        context = device(rng)
        order = "ab" if rng.random() < (0.8 if context["device"] == "phone" else 0.2) else "ba"
        for position, arm in enumerate(order, 1):
            reward = float(rng.random() < (0.15, 0.05)[position - 1])
            more = {"policy": "ucb", "context": context, "position": position}
            log.append(Outcome("shop", f"d{row}", arm, reward, to_time(row), **more))
    assert trained(log, slate=2)[1] is None
    assert trained(log)[1] is not None


def test_an_erased_users_context_is_not_learned_from(device_log):
    named = [msgspec.structs.replace(o, user=f"u{n % 300}") for n, o in enumerate(device_log)]
    assert trained(named)[1].context
    assert trained(named, erased=[f"u{n}" for n in range(300)])[1] is None


@pytest.mark.parametrize("follows_user", [False, True])
def test_tastes_and_context_are_both_used_and_neither_counts_twice(follows_user):
    rng, log = np.random.default_rng(5), []
    for row in range(15_000):
        user, arm = int(rng.integers(150)), int(rng.integers(3))
        kind = user // 3 % 3 if follows_user else int(rng.integers(3))
        rate = 0.1 * (2.5 if user % 3 == arm else 1) * (2.5 if kind == arm else 1)
        more = {"policy": "even", "user": f"u{user}", "context": {"kind": f"k{kind}"}}
        reward = float(rng.random() < rate)
        log.append(Outcome("shop", f"d{row}", ARMS[arm], reward, to_time(row), **more))
    _, model = trained(log)
    users = [f"u{user}" for user in range(3, 150, 9)]  # they like a, and are of the kind for b
    found = np.mean([expected(model, {"kind": "k1"}, user=user) for user in users], axis=0)
    assert found == pytest.approx([0.25, 0.25, 0.1], abs=0.07)
    assert favourite(model, {"kind": "k1"}) == "b"
    smaller = PersonalModel.from_bytes(model.without_users(user_keys(users)).to_bytes())
    anonymous = expected(smaller, {"kind": "k1"})
    assert (expected(smaller, {"kind": "k1"}, user=users[0]) == anonymous).all()


def test_a_model_of_the_first_format_still_answers():
    model = PersonalModel.from_bytes((Path(__file__).parent / "model-1.bin").read_bytes())
    assert [favourite(model, {"device": kind}) for kind in ("phone", "desk", "tablet")] == ARMS


def test_a_newer_or_damaged_model_is_refused(device_log):
    data = trained(device_log[:3000])[1].to_bytes()
    with pytest.raises(UnreadableModel, match="format version 9"):
        PersonalModel.from_bytes(data[:8] + b"\x09" + data[9:])
    for length in 10, 100, len(data) - 1:
        with pytest.raises(UnreadableModel, match="damaged"):
            PersonalModel.from_bytes(data[:length])
