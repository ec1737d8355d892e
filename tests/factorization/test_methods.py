"""What every method in METHODS must do."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks import worlds
from upperhand.factorization import METHODS, Diverged, Settings, damf, fit, train
from upperhand.runtime.errors import BadInput

pytestmark = pytest.mark.parametrize("method", METHODS)

SHAPE = (200, 10)
LIKES = np.arange(SHAPE[0])[:, None] % 2 == np.arange(SHAPE[1]) % 2
REWARD_TYPES = {
    "click": (Settings(reward_type="click"), 0.05, 0.3),
    "amount": (Settings(reward_type="amount", high=100_000), 2.0, 12.0),
    "rating": (Settings(reward_type="rating", low=-2, high=2), -1.0, 1.0),
}


@pytest.fixture(autouse=True)
def fewer_steps(monkeypatch):
    """These logs are small and clear, so the paper's methods need only a few of their steps."""
    monkeypatch.setattr(damf, "_TURNS", 20)
    monkeypatch.setattr(damf, "_TURNS_AVERAGED", 5)


def two_camps(reward_type, rng, count=20_000):
    """Each user likes either the odd arms or the even ones."""
    settings, cold, warm = REWARD_TYPES[reward_type]
    user, arm = rng.integers(SHAPE, size=(count, 2)).T
    truth = np.where(LIKES, warm, cold)
    means = truth[user, arm]
    reward = {
        "click": lambda: rng.random(count) < means,
        "amount": lambda: (rng.random(count) < means / 40) * rng.exponential(40, count),
        "rating": lambda: means + rng.uniform(-1, 1, count),
    }[reward_type]()
    return (
        worlds.rows_of(user, arm, reward, elsewhere=False, time=np.arange(count)),
        settings,
        truth,
    )


@pytest.mark.parametrize("reward_type", REWARD_TYPES)
def test_clear_tastes_are_learned_and_predicted_in_the_rewards_own_units(method, reward_type):
    rng = np.random.default_rng(0)
    rows, settings, truth = two_camps(reward_type, rng)
    training = train(rows, replace(settings, method=method), rng)
    assert training.model
    assert training.score < training.baseline_score
    predictions = worlds.predict_all(training.model, SHAPE)
    assert LIKES[np.arange(SHAPE[0]), predictions.argmax(1)].mean() > 0.93
    assert predictions.mean() == pytest.approx(truth.mean(), abs=0.15 * truth.std())


@pytest.mark.parametrize(
    ("user", "arm", "reward"),
    [
        pytest.param(np.arange(100) // 10, np.arange(100) % 10, np.arange(100) % 3 == 0, id="tiny"),
        pytest.param(np.zeros(60, int), np.arange(60) % 6, np.arange(60) % 2, id="one user"),
        pytest.param(np.arange(60), np.zeros(60, int), np.arange(60) % 2, id="one arm"),
        pytest.param(np.arange(60) % 6, np.arange(60) % 5, np.zeros(60), id="all rewards 0"),
        pytest.param(np.arange(60) % 6, np.arange(60) % 5, np.ones(60), id="all rewards 1"),
        pytest.param(np.arange(60), np.arange(60), np.arange(60) % 2, id="nobody meets twice"),
    ],
)
def test_a_degenerate_log_gives_finite_predictions(method, user, arm, reward):
    # With times there is one held-out split, not five.
    time = np.arange(len(user)) * (len(user) < 100)
    rows = worlds.rows_of(user, arm, reward, elsewhere=True, time=time)
    for reward_type in (
        ("click", "rating") if METHODS[method](Settings()).multiplicative else ("rating",)
    ):
        model = fit(rows, Settings(method, reward_type, rank=15), np.random.default_rng(0))
        predictions = worlds.predict_all(model, (user.max() + 2, arm.max() + 2))
        assert ((predictions >= 0) & (predictions <= 1)).all()
        if np.ptp(reward * 1) == 0:
            np.testing.assert_allclose(predictions[user, arm], reward, atol=0.25)


def test_a_reward_that_is_no_number_is_named_as_divergence(method):
    rows, settings, _ = two_camps("rating", np.random.default_rng(0), 500)
    rows.reward[7] = np.nan
    with pytest.raises(Diverged):
        train(rows, replace(settings, method=method), np.random.default_rng(0))


def test_too_few_rows_train_nothing(method):
    rows = worlds.rows_of(*np.zeros((3, 0), int), elsewhere=False, shape=(0, 0))
    training = train(rows, Settings(method), np.random.default_rng(0))
    assert (training.model, training.score) == (None, None)
    with pytest.raises(BadInput, match="there are 0"):
        fit(rows, Settings(method), np.random.default_rng(0))


def test_the_same_seed_gives_the_same_model(method):
    rows, settings, _ = two_camps("rating", np.random.default_rng(0), 500)
    settings = replace(settings, method=method)
    first, second = (fit(rows, settings, np.random.default_rng(3)).to_bytes() for _ in range(2))
    assert first == second
