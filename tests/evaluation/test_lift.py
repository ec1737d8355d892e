import numpy as np
import pytest

from benchmarks.lift import play
from upperhand.evaluation.lift import measure_lift


def clicks(rng, pulls, policy_rate, holdout_rate, share=0.5):
    holdout = rng.random(pulls) < share
    reward = rng.random(pulls) < np.where(holdout, holdout_rate, policy_rate)
    return np.arange(pulls), holdout, reward.astype(float)


def test_daily_looks_at_repeat_visitors_seldom_claim_a_lift_that_is_not_there():
    rng = np.random.default_rng(1)
    claimed, _, naive = np.mean([play(rng, 1000, 6000, 0.3, 0.1, 0.0) for _ in range(100)], axis=0)
    assert claimed <= 0.05 < naive


@pytest.mark.parametrize(("rate", "verdict"), [(0.15, "better"), (0.05, "worse")])
def test_a_real_difference_is_found_and_covered(rate, verdict):
    users, holdout, reward = clicks(np.random.default_rng(2), 20_000, rate, 0.1)
    lift = measure_lift(users, holdout, reward)
    assert lift.verdict == verdict
    assert lift.low < rate - 0.1 < lift.high
    assert lift.policy.mean == pytest.approx(reward[~holdout].mean())
    assert lift.holdout.mean == pytest.approx(reward[holdout].mean())


def test_the_same_users_doing_the_same_again_add_no_evidence():
    once = clicks(np.random.default_rng(3), 2000, 0.12, 0.1)
    again = measure_lift(*(np.tile(column, 20) for column in once))
    assert again.low == pytest.approx(measure_lift(*once).low)


def test_a_smaller_holdout_in_a_better_period_is_not_lift():
    rng = np.random.default_rng(4)
    _, *before = clicks(rng, 10_000, 0.1, 0.1, share=0.5)
    _, *after = clicks(rng, 10_000, 0.4, 0.4, share=0.05)
    columns = np.arange(20_000), *np.concatenate([before, after], axis=1)
    users, holdout, reward = columns[0], columns[1] > 0, columns[2]
    assert measure_lift(users, holdout, reward).verdict == "better"
    assert measure_lift(users, holdout, reward, users // 10_000).verdict == "too early"


def test_the_forecast_traffic_settles_a_difference_of_the_size_seen():
    _, holdout, reward = clicks(np.random.default_rng(5), 4000, 0.12, 0.1)
    early = measure_lift(np.arange(4000), holdout, reward)
    assert early.verdict == "too early"
    for part, verdict in (0.6, "too early"), (1.2, "better"):
        pulls = 4000 + int(part * early.more_pulls)
        later = measure_lift(np.arange(pulls), np.resize(holdout, pulls), np.resize(reward, pulls))
        assert later.verdict == verdict


def test_few_users_or_no_rewards_give_no_interval_and_no_holdout_no_lift():
    rng = np.random.default_rng(6)
    users, holdout, reward = clicks(rng, 20, 1.0, 0.0)
    assert measure_lift(users, holdout, reward).low is None
    assert measure_lift(*clicks(rng, 1000, 0.0, 0.0)).low is None
    assert measure_lift(users, holdout & False, reward) is None
