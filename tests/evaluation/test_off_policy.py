import numpy as np
import pyarrow as pa
import pytest

from upperhand.config import Experiment
from upperhand.evaluation.evaluate import EvenSplit, FixedArm, Greedy, evaluate
from upperhand.factorization import Model
from upperhand.log import SCHEMA
from upperhand.personal.model import PersonalModel
from upperhand.runtime.errors import BadInput

RATES = np.array([0.05, 0.1, 0.3])
SHARES = np.array([0.02, 0.18, 0.8])
NAMES = np.array(["a", "b", "c"])


def log_of(**columns):
    count = len(columns["arm"])
    columns = {"user_key": np.zeros(count, np.uint64), "time": np.arange(count)} | columns
    return pa.table({f.name: pa.nulls(count, f.type) for f in SCHEMA} | columns)


def logged(seed, pulls=5000, shares=SHARES, **columns):
    rng = np.random.default_rng(seed)
    arm = rng.choice(3, pulls, p=shares)
    reward = (rng.random(pulls) < RATES[arm]).astype(float)
    return log_of(**{"arm": NAMES[arm], "reward": reward, "propensity": shares[arm]} | columns)


def test_the_estimators_follow_their_definitions():
    log = logged(0)
    weight = 1 / 3 / log["propensity"].to_numpy()
    earned = (weight * log["reward"].to_numpy()).sum()
    found = evaluate(log, EvenSplit()).estimates
    assert found.ips.value == pytest.approx(earned / len(log))
    assert found.snips.value == pytest.approx(earned / weight.sum())
    assert found.effective_sample_size == pytest.approx(weight.sum() ** 2 / (weight**2).sum())


@pytest.mark.parametrize(("target", "truth"), [(EvenSplit(), RATES.mean()), (FixedArm("a"), 0.05)])
def test_the_estimates_are_unbiased_and_their_intervals_cover_the_truth(target, truth):
    runs = [evaluate(logged(seed), target).estimates for seed in range(200)]
    for name in "ips", "snips", "dr":
        estimates = [getattr(run, name) for run in runs]
        assert np.mean([e.value for e in estimates]) == pytest.approx(truth, abs=0.004)
        assert np.mean([e.low <= truth <= e.high for e in estimates]) >= 0.93


def test_repeat_visitors_widen_the_interval():
    log = logged(1, 1000, np.full(3, 1 / 3), user_key=np.arange(1, 1001, dtype=np.uint64))
    once = evaluate(log, EvenSplit()).estimates.ips
    again = evaluate(pa.concat_tables([log] * 25), EvenSplit()).estimates.ips
    assert again.high - again.low == pytest.approx(once.high - once.low, rel=0.1)


def test_targets_keep_to_the_eligible_arms():
    shares = np.array([0, 0.5, 0.5])
    narrow = logged(2, shares=shares, eligible=np.full(5000, 2, np.int32), exclude=[["a"]] * 5000)
    log = pa.concat_tables([logged(3, eligible=np.full(5000, 3, np.int32)), narrow])
    even = evaluate(log, EvenSplit()).estimates
    assert even.dr.low < (RATES.mean() + RATES[1:].mean()) / 2 < even.dr.high < 0.2
    assert evaluate(log, FixedArm("a")).left_out == {"the arm was not eligible": 5000}


def test_unit_rewards_scale_the_value():
    experiment = Experiment(count_on="selection", arms=["a", "b", {"name": "c", "unit_reward": 3}])
    found = evaluate(logged(4), FixedArm("c"), experiment).estimates
    assert found.snips.value == pytest.approx(0.9, abs=0.06)


def test_a_model_is_valued_on_the_pulls_that_it_has_not_seen():
    rng = np.random.default_rng(5)
    user, arm = rng.integers(2, size=(2, 4000))
    tastes = np.array([[0.9, 0.1], [0.1, 0.9]])
    model = Model(
        user_keys=np.array([1, 2], np.uint64),
        user_factors=tastes.astype(np.float16),
        arm_names=["a", "b"],
        arm_factors=(factors := np.array([[1, 0], [0, 1], [0.5, 0.5]], np.float32)),
        arm_means=(means := np.full(3, 0.5, np.float32)),
        optimistic_factors=factors,
        optimistic_means=means,
        multiplicative=False,
        low=0,
        high=1,
    )
    reward = (rng.random(4000) < tastes[user, arm]).astype(float)
    keys = user.astype(np.uint64) + 1
    log = log_of(arm=NAMES[arm], reward=reward, propensity=np.full(4000, 0.5), user_key=keys)
    found = evaluate(log, Greedy(PersonalModel(model), trained=1000))
    assert found.estimates.snips.value == pytest.approx(0.9, abs=0.03)
    assert found.left_out == {"the model was trained on it": 1000}


def test_rare_clicks_give_no_estimate_below_zero():
    arm = np.r_[np.zeros(60, int), np.ones(1940, int)]
    propensity = np.where(arm, 0.99, 0.02)
    propensity[0], reward = 0.99, np.r_[1.0, np.zeros(1999)]
    found = evaluate(log_of(arm=NAMES[arm], reward=reward, propensity=propensity), FixedArm("a"))
    assert found.estimates.dr.value == found.estimates.dr.low == 0


def test_near_certain_clicks_give_no_estimate_above_one():
    log = log_of(arm=["a"] * 520 + ["b"] * 480, reward=np.ones(1000), propensity=[0.5] * 1000)
    found = evaluate(log, FixedArm("a")).estimates.ips
    assert found.value == found.high == 1


def two_arms_and_then_three(first, later):
    rng = np.random.default_rng(0)
    arm = np.r_[rng.choice(2, 5000, p=first), rng.choice(3, 15_000, p=later)]
    propensity = np.r_[np.take(first, arm[:5000]), np.take(later, arm[5000:])]
    reward = np.r_[np.arange(5000) % 10 < 3, np.arange(15_000) % 20 == 0] * 1.0
    return log_of(arm=NAMES[arm], reward=reward, propensity=propensity.round(2))


def test_an_arm_that_joins_an_even_split_late_does_not_bias_the_estimate():
    found = evaluate(two_arms_and_then_three([1 / 2] * 2, [1 / 3] * 3), EvenSplit())
    assert found.estimates.snips.value == pytest.approx(0.1125, abs=0.001)


def test_an_arm_that_joins_another_split_late_is_named_as_the_cause_of_a_refusal():
    with pytest.raises(BadInput, match="not yet added"):
        evaluate(two_arms_and_then_three([0.6, 0.4], [0.4, 0.3, 0.3]), EvenSplit())


def with_a_freak_click(log):
    return pa.concat_tables([log, log_of(arm=["a"], reward=[1.0], propensity=[1e-6])])


def test_a_freak_weight_in_a_large_log_is_capped_and_reported():
    log = with_a_freak_click(pa.concat_tables([logged(6, 100_000)] * 20))
    found = evaluate(log, EvenSplit()).estimates
    assert (found.capped_weights, round(found.largest_weight)) == (1, 333_333)
    assert found.ips.value == pytest.approx(RATES.mean(), abs=0.01)


def test_a_freak_weight_in_a_small_log_is_refused_unless_a_cap_is_accepted():
    log = with_a_freak_click(logged(7))
    with pytest.raises(BadInput, match=r"sample size is 1\.0 .* over the cap of 707"):
        evaluate(log, EvenSplit())
    found = evaluate(log, EvenSplit(), max_weight=20).estimates
    assert (found.weight_cap, found.capped_weights) == (20, 1)


@pytest.mark.parametrize(
    ("log", "target", "cause"),
    [
        (logged(8).slice(0, 0), EvenSplit(), "no pulls"),
        (log_of(arm=["a"], reward=[1.0]), EvenSplit(), "no pull has a propensity"),
        (logged(8), FixedArm("z"), "shows the arm 'z'"),
        (logged(8, 300), FixedArm("a"), "too few pulls"),
        (logged(8, propensity=np.full(5000, 0.9)), EvenSplit(), "weights average 0.37"),
        (
            pa.concat_tables([logged(8, shares=np.array([0.5, 0.5, 0])), logged(9)]),
            FixedArm("c"),
            "not yet added",
        ),
    ],
)
def test_an_estimate_that_the_log_cannot_support_is_refused_with_the_cause(log, target, cause):
    with pytest.raises(BadInput, match=cause):
        evaluate(log, target)
