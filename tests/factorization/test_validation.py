import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import noise, worlds
from upperhand.factorization import Settings, train
from upperhand.factorization.validation import Verdict, splits
from upperhand.runtime.user_keys import NO_USER


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 200), st.floats(0.2, 1)), min_size=1, max_size=5))
def test_no_row_that_is_learned_from_is_later_than_the_latest_held_out(groups):
    rng = np.random.default_rng(0)
    time = np.repeat(np.arange(len(groups) + 1), [60] + [size for size, _ in groups])
    usable = rng.random(len(time)) < np.array([1] + [share for _, share in groups])[time]
    judged = []
    for split in splits(time, usable, 0.5, rng):
        held = np.r_[split.latest, split.older]
        assert usable[held].all() and usable[split.learned_from].all()
        assert not split.learned_from[held].any()
        assert time[split.learned_from].max() <= time[split.latest].min()
        judged += list(held)
    assert len(set(judged)) == len(judged) >= usable.sum() / 10


@pytest.mark.parametrize("count", [1000, 200_000])
def test_rows_of_one_time_are_held_out_from_all_over_the_file(count):
    everything = np.ones(count, bool)
    for split in splits(np.zeros(count), everything, 0.5, np.random.default_rng(0)):
        assert np.bincount(split.latest * 4 // count, minlength=4).min() > len(split.latest) / 8


def test_an_import_with_no_times_that_is_sorted_by_user_is_served():
    world = worlds.chosen_ratings("what they liked", np.random.default_rng(0))
    assert (np.diff(world.rows.user) >= 0).all()
    assert train(world.rows, world.settings, np.random.default_rng(0)).model


@pytest.mark.parametrize("elsewhere", [False, True])
@pytest.mark.parametrize("reward_type", ["click", "amount", "rating"])
@pytest.mark.parametrize("seed", range(2))
def test_users_who_differ_only_in_keenness_get_no_model(reward_type, elsewhere, seed):
    rng = np.random.default_rng(seed)
    user = rng.integers(500, size=30_000)
    arm = (user % 3 * 7 + rng.binomial(19, 0.5, len(user))) % 20  # exposure has a pattern
    appeal = rng.normal(0, 0.4, 500)[user] + rng.normal(0, 0.4, 20)[arm]
    reward = rng.random(len(user)) < 0.05 * np.exp(appeal)
    if reward_type == "amount":
        reward = reward * rng.lognormal(-4, 1, len(user)).clip(max=1)
    if reward_type == "rating":
        reward = 0.5 + 0.07 * (appeal + rng.normal(size=len(user)))
    rows = worlds.rows_of(user, arm, reward, elsewhere=elsewhere, time=np.arange(len(user)))
    training = train(rows, Settings(reward_type=reward_type), rng)
    assert training.model is None
    assert training.score == pytest.approx(training.baseline_score, rel=0.01)


def test_logs_of_noise_get_no_model():
    assert noise.served(range(1000, 1030), most_rows=1500).total() == 0


@pytest.mark.parametrize("seed", range(4))
def test_four_orders_get_no_model_wherever_they_fall(seed):
    rng = np.random.default_rng(seed)
    time = np.arange(600) // 200
    amounts = np.zeros(600)
    amounts[[1, 2, 3, 206]] = 120, 1, 500, 66
    rows = worlds.rows_of(
        np.arange(600) % 300, rng.integers(3, size=600), amounts, elsewhere=False, time=time
    )
    training = train(rows, Settings(reward_type="amount", high=500), rng)
    assert training.model is None
    assert "too few of the held-out amounts" in training.reason


@pytest.mark.parametrize(
    ("score", "nats", "latest_nats", "ending"),
    [
        (0.969, 170, 50, "3.1% better than the baseline"),
        (0.99996, 1, 1, "0.004% better than the baseline, which could be chance"),
        (0.9, 30, -20, "10% better than the baseline, but the latest ones worse, so tastes .*"),
        (1.0, 0, 0, "no better than the baseline"),
    ],
)
def test_the_verdict_is_given_in_plain_words(score, nats, latest_nats, ending):
    words = Verdict(score, 1.0, nats, latest_nats).describe("click")
    assert re.fullmatch(f"the model predicts held-out clicks {ending}", words)


def test_tastes_that_have_since_vanished_get_no_model():
    rng = np.random.default_rng(0)
    user, arm = rng.integers((200, 10), size=(20_000, 2)).T
    time = np.arange(len(user))
    rates = np.where(time < 15_000, np.where(user % 2 == arm % 2, 0.3, 0.1), 0.2)
    rows = worlds.rows_of(user, arm, rng.random(len(user)) < rates, elsewhere=False, time=time)
    assert not train(rows, Settings(), rng).model
    assert train(replace(rows, time=0 * time), Settings(), rng).model


def test_rows_with_no_user_change_nothing_and_get_no_row_in_the_model():
    rng = np.random.default_rng(0)
    user, arm = rng.integers((100, 6), size=(6000, 2)).T
    clicks = rng.random(len(user)) < np.where(user % 2 == arm % 2, 0.5, 0.1)
    rows = worlds.rows_of(np.where(user == 1, -1, user), arm, clicks, elsewhere=False)
    rows.user_keys[0] = NO_USER
    flipped = replace(rows, reward=np.where(user < 2, 1 - rows.reward, rows.reward))
    model, same = (train(r, Settings(), np.random.default_rng(0)).model for r in (rows, flipped))
    assert model.to_bytes() == same.to_bytes()
    assert list(model.user_rows(rows.user_keys[:3]) >= 0) == [False, False, True]


def test_users_and_arms_that_first_appear_in_the_latest_rows_are_in_the_model():
    rng = np.random.default_rng(0)
    user, arm = rng.integers((200, 10), size=(20_000, 2)).T
    user[-1500::10], arm[-1500:-500] = 200, 10
    clicks = rng.random(len(user)) < np.where(user % 2 == arm % 2, 0.5, 0.1)
    rows = worlds.rows_of(user, arm, clicks, elsewhere=False, time=np.arange(len(user)))
    predictions = worlds.predict_all(train(rows, Settings(), rng).model, (201, 11))
    assert predictions[200, 0] > 2 * predictions[200, 1]
    assert predictions[::2, 10].mean() > 2 * predictions[1::2, 10].mean()


def test_a_log_large_enough_for_samples_and_threads_learns_every_user():
    rng = np.random.default_rng(0)
    truth = 0.5 + 0.1 * worlds.tastes((12_000, 300), 3, rng)
    user, arm = rng.integers(truth.shape, size=(1_000_000, 2)).T
    rows = worlds.rows_of(user, arm, rng.normal(truth[user, arm], 0.1), elsewhere=True)
    model = train(rows, Settings(reward_type="rating"), rng).model
    errors = ((worlds.predict_all(model, truth.shape) - truth) ** 2).mean(1)
    assert errors.mean() < 0.06 * truth.var()
    assert errors.max() < truth.var()
