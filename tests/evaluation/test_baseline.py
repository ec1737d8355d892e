import numpy as np
import pytest

from upperhand.config import Experiment
from upperhand.evaluation import wording
from upperhand.evaluation.evaluate import FixedArm, evaluate
from upperhand.evaluation.report import figures_of, lift_of
from upperhand.evaluation.rollout import stages_of
from upperhand.log import table_of
from upperhand.messages import Outcome, to_time
from upperhand.runtime.errors import BadInput

MIDNIGHT = 19_700 * 86_400_000


def settings(**more):
    return Experiment(count_on="impression", **{"holdout": 0.5} | more)


def outcome(second, user, arm="a", reward=0, **more):
    time = to_time(MIDNIGHT + int(second * 1000))
    return Outcome("shop", f"d{second}", arm, float(reward), time, f"u{user}", policy="ucb", **more)


def rollout(rng, shares, rates, lift=0.0, each=3000, users=2000):
    """Within one day. Users are held out by a number of their own, so they move only one way."""
    place, found = rng.random(users), []
    for share, rate in zip(shares, rates, strict=True):
        for user in rng.integers(users, size=each):
            held = bool(place[user] < share)
            clicked = rng.random() < rate + lift * (not held)
            suggested = "b" if held else None
            found.append(outcome(len(found), user, "a", clicked, holdout=held, suggested=suggested))
    return table_of(found)


@pytest.mark.parametrize("sticky", [None, "30d"])
def test_a_rollout_on_a_day_that_gets_better_is_not_lift(sticky):
    log = rollout(np.random.default_rng(0), (1, 0.9, 0.5, 0.1), (0.05, 0.1, 0.2, 0.4))
    held, reward = log["holdout"].to_numpy(), log["reward"].to_numpy()
    assert reward[~held].mean() > 2 * reward[held].mean()
    lift = lift_of(log, settings(baseline="request", sticky=sticky))
    assert lift.low < 0 < lift.high and abs(lift.difference) < 0.04
    assert lift.policy.pulls + lift.holdout.pulls == pytest.approx(9000, abs=60)


def test_a_real_lift_is_found_through_a_rollout_and_names_its_baseline():
    log = rollout(np.random.default_rng(1), (1, 0.5, 0.1), (0.4, 0.2, 0.05), lift=0.1)
    lift = lift_of(log, settings(baseline="request"))
    assert lift.low < 0.1 < lift.high
    assert wording.verdict(lift).endswith("more than your own choice.")
    assert wording.verdict(lift_of(log, settings(baseline="a"))).endswith('always showing "a".')


def test_loyal_users_who_stay_in_a_holdout_that_was_lowered_are_not_compared_with_new_ones():
    rng = np.random.default_rng(4)
    found = [outcome(n, n, holdout=n % 10 > 0) for n in range(1000)]
    for n in range(1000, 5000):
        user, loyal = (n // 4 - 250, True) if n % 4 == 0 else (n, False)
        held = user % 10 > 0 if loyal else rng.random() < 0.1
        clicked = rng.random() < 0.1 + loyal / 2
        found.append(outcome(n, user, reward=clicked, holdout=bool(held), sticky=loyal))
    lift = lift_of(table_of(found), settings(sticky="30d"))
    assert lift.low < 0 < lift.high


def test_a_steady_share_is_one_stage_though_users_come_in_bursts():
    rng = np.random.default_rng(2)
    user = np.repeat(np.arange(2000), rng.geometric(0.05, 2000))
    assert not stages_of(np.arange(len(user)), user, (rng.random(2000) < 0.1)[user]).any()


def test_pulls_from_the_time_of_another_kind_of_baseline_are_left_out():
    even = [outcome(n, n, reward=n % 2, holdout=n % 2 == 0) for n in range(1000)]
    own = [
        outcome(n, n, reward=n % 4 < 2, holdout=n % 2 == 0, suggested=None if n % 2 else "b")
        for n in range(1000, 2000)
    ]
    assert lift_of(table_of(even), settings(baseline="request")) is None
    assert lift_of(table_of(even + own), settings(baseline="request")).difference == 0


def test_shadow_mode_shows_agreement_and_says_that_it_proves_no_gain():
    suggested = ["b"] * 300 + ["a"] * 100
    log = table_of([outcome(n, n, holdout=True, suggested=arm) for n, arm in enumerate(suggested)])
    figures = figures_of(log, settings(baseline="request", holdout=1))
    assert (figures.lift, figures.agreement.share, figures.agreement.latest_share) == (
        None,
        0.25,
        1,
    )
    assert figures.agreement.suggested == {"b": 300, "a": 100}
    assert "Only a random share" in wording.lift_details(None, 1, True)[0]


def test_an_arm_that_the_callers_rules_aim_at_keen_users_is_compared_without_them():
    drawn = [outcome(n, n, "ab"[n % 2], n % 10 < 2) for n in range(400)]
    aimed = [outcome(n + 0.5, -n, "a", 1, holdout=True, suggested="b") for n in range(1, 400)]
    arms = figures_of(table_of(drawn + aimed), settings(baseline="request")).arms
    assert arms["a"].mean > 0.7
    assert arms["a"].compared.mean.value == pytest.approx(0.2)


def test_a_sticky_report_counts_each_user_once_from_their_first_pull():
    visits = [
        outcome(0, "loyal", "a"),
        *(outcome(n, "loyal", "a", 1, sticky=True) for n in range(1, 9)),
        outcome(10, "once", "a"),
        outcome(11, "from before the log", "a", 1, sticky=True),
        outcome(12, "new", "b", 1),
        outcome(13, "other", "b"),
    ]
    figures = figures_of(table_of(visits), settings(sticky="30d"))
    a, b = figures.arms["a"], figures.arms["b"]
    assert (figures.per, a.pulls, a.reward_sum, a.users, b.users) == ("user", 11, 9, 2, 2)
    assert a.mean == b.mean == 0.5
    assert a.compared.mean == b.compared.mean


def test_in_a_sticky_lift_a_users_orders_add_up_to_the_maximum():
    visits = [
        outcome(3 * user + n, user, reward=40, holdout=user % 2 == 0, sticky=n > 0)
        for user in range(100)
        for n in range(3 if user % 2 else 2)
    ]
    lift = lift_of(table_of(visits), settings(sticky="30d", reward_type="amount", max=100))
    assert (lift.per, lift.policy.users, lift.policy.pulls) == ("user", 50, 150)
    assert (lift.policy.mean, lift.holdout.mean) == pytest.approx((100, 80))
    assert "100 per user" in wording.lift_details(lift, 0.5, False)[0]


def test_a_metric_has_figures_for_each_arm_and_a_lift_of_its_own():
    rng, found = np.random.default_rng(3), []
    for n in range(4000):
        held = n % 2 == 0
        metrics = {"left": 1.0} if rng.random() < (0.05 if held else 0.15) else None
        found.append(outcome(n, n, "a" if held else "b", holdout=held, metrics=metrics))
    experiment = settings(metrics={"left": {"better": "lower"}, "unsent": {}})
    figures = figures_of(table_of(found), experiment)
    left = figures.arms["b"].metrics["left"]
    assert left.sum == sum(o.arm == "b" and o.metrics is not None for o in found)
    assert 0.1 < left.low < 0.15 < left.high and left.mean == pytest.approx(left.sum / 2000)
    assert figures.arms["b"].metrics["unsent"].sum == 0
    text = wording.metric_lift_text(figures.metric_lifts["left"], experiment.metrics["left"])
    assert text.endswith("which is worse.")


def test_evaluate_credits_a_kept_arms_rewards_to_its_draw():
    found = [outcome(0, "from before the log", "a", 1, propensity=1, sticky=True)]
    for user in range(1000):
        arm, propensity = ("a", 0.2) if user % 5 == 0 else ("b", 0.8)
        found.append(outcome(10 * user + 1, user, arm, 0, propensity=propensity, eligible=2))
        found += [
            outcome(10 * user + n, user, arm, user % 20 == 0, propensity=1, sticky=True)
            for n in range(2, 6)
        ]
    result = evaluate(table_of(found), FixedArm("a"), settings(sticky="30d"))
    assert (result.per, result.estimates.pulls) == ("user", 1000)
    assert result.estimates.ips.value == pytest.approx(0.25)
    assert result.left_out == {"a kept arm whose draw is not in the log": 1}


def test_evaluate_leaves_out_the_arms_that_the_baseline_chose():
    drawn = [outcome(n, n, "ab"[n % 2], n % 4 == 0, propensity=0.5) for n in range(400)]
    named = [
        outcome(n, n, "a", 1, propensity=1, holdout=True, suggested="b") for n in range(400, 800)
    ]
    result = evaluate(table_of(drawn + named), FixedArm("a"))
    assert result.estimates.ips.value == pytest.approx(0.5)
    assert result.left_out == {"the baseline chose the arm": 400}
    with pytest.raises(BadInput, match="Only a random share"):
        evaluate(table_of(named), FixedArm("a"))
