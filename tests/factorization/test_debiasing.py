from dataclasses import replace

import numpy as np
import pytest

from benchmarks import worlds
from benchmarks.debiasing import score, squared_error, top_five
from upperhand.factorization import Settings, damf, fit, train, validation
from upperhand.factorization.method import TrainingSet


@pytest.fixture(autouse=True)
def less_training(monkeypatch):
    """The differences here are large, and show after one split and a fifth of the paper's steps."""
    monkeypatch.setattr(validation, "_MOST_ROWS_TO_FOLD", 0)
    monkeypatch.setattr(damf, "_TURNS", 25)
    monkeypatch.setattr(damf, "_TURNS_AVERAGED", 10)


def test_a_recommenders_knowledge_is_recovered_from_what_it_showed():
    [ours], [plain] = (
        score(worlds.logged_clicks, "knew tastes", method, [top_five], seed=1)
        for method in ("anchored", "unanchored")
    )
    assert ours > 1.15 * plain


@pytest.mark.parametrize("exposure", ["uniform", "unrelated"])
def test_exposure_that_says_nothing_costs_nothing(exposure):
    [ours], [plain] = (
        score(worlds.logged_clicks, exposure, method, [top_five], seed=1)
        for method in ("anchored", "unanchored")
    )
    assert ours > 0.98 * plain


@pytest.mark.parametrize("choice", ["uniform", "what they liked", "what they disliked"])
def test_predictions_keep_the_mean_of_the_ratings_that_users_gave(choice):
    world = worlds.chosen_ratings(choice, np.random.default_rng(1), shape=(300, 150))
    given = np.arange(len(world.rows)) % 5 > 0
    columns = world.rows.user, world.rows.arm, world.rows.reward
    rows = worlds.rows_of(*(c[given] for c in columns), elsewhere=True, shape=world.truth.shape)
    model = fit(rows, world.settings, np.random.default_rng(1))
    user, arm, rating = (column[~given] for column in columns)
    predictions = worlds.predict_all(model, world.truth.shape)[user, arm]
    assert predictions.mean() == pytest.approx(rating.mean(), abs=0.07)


def test_who_rated_what_improves_the_predicted_ratings():
    rng = np.random.default_rng(0)
    fan, niche = np.arange(600)[:, None] % 2, np.arange(100) % 2
    truth = np.where(fan == niche, 3.8, 2.6)
    arm = np.argsort(-1.5 * truth - rng.gumbel(size=truth.shape))[:, :6].ravel()
    user = np.arange(600).repeat(6)
    rows = worlds.rows_of(user, arm, rng.normal(truth[user, arm], 0.7), elsewhere=True)
    ours, plain = (
        worlds.predict_all(fit(rows, Settings(method, "rating", 1, 5), rng), truth.shape)
        for method in ("anchored", "unanchored")
    )
    assert squared_error(ours, truth) < 0.8 * squared_error(plain, truth)


def test_ratings_of_random_arms_keep_their_mean():
    world = worlds.chosen_ratings("uniform", np.random.default_rng(1))
    model = fit(world.rows, world.settings, np.random.default_rng(1))
    predictions = worlds.predict_all(model, world.truth.shape)
    assert predictions.mean() == pytest.approx(world.truth.mean(), abs=0.05)


def test_rows_that_the_policy_drew_are_taken_at_face_value():
    world = worlds.logged_clicks("knew tastes", np.random.default_rng(1), shape=(300, 30))
    rows = replace(world.rows, chosen_elsewhere=np.zeros(len(world.rows), bool))
    ours, plain = (
        worlds.predict_all(fit(rows, Settings(method), np.random.default_rng(0)), (300, 30))
        for method in ("anchored", "unanchored")
    )
    np.testing.assert_allclose(ours, plain, rtol=1e-3)


def test_imported_rows_still_count_as_evidence_beside_live_ones():
    rng = np.random.default_rng(1)
    world = worlds.logged_clicks("knew tastes", rng)
    user, arm = rng.integers(world.truth.shape, size=(30_000, 2)).T
    live = np.arange(len(world.rows) + len(user)) >= len(world.rows)
    clicks = np.r_[world.rows.reward, rng.random(len(user)) < world.truth[user, arm]]
    user, arm = np.r_[world.rows.user, user], np.r_[world.rows.arm, arm]
    rows = worlds.rows_of(user, arm, clicks, elsewhere=~live, time=live.cumsum())
    ours, plain = (
        worlds.predict_all(fit(rows, Settings(method), rng), world.truth.shape)
        for method in ("anchored", "unanchored")
    )
    assert top_five(ours, world.truth) > 1.1 * top_five(plain, world.truth)
    assert ours.mean() == pytest.approx(world.truth.mean(), rel=0.15)


def test_damf_has_less_error_than_naive_on_ratings_that_users_chose():
    [adversarial], [naive] = (
        score(worlds.chosen_ratings, "what they liked", method, [squared_error], seed=1)
        for method in ("damf", "naive")
    )
    assert adversarial < naive


def test_damfs_adversary_learns_to_tell_logged_pairs_from_uniform_ones():
    rng = np.random.default_rng(0)
    user = rng.integers(40, size=2000)
    arm = user % 2 + 2 * rng.integers(10, size=len(user))
    rows = worlds.rows_of(user, arm, rng.integers(3, 6, len(user)), elsewhere=True)
    settings = Settings("damf", "rating", 1, 5)
    method = damf.Damf(settings, adversary_l2=0.1)
    method.fit(TrainingSet.of(rows, np.ones(len(rows), bool), settings), rng)
    # It widens the gap to the model's positive ratings where nothing is logged, and closes it else.
    assert method.adversary.predict(user, arm).mean() > 0.5
    assert method.adversary.predict(user, arm ^ 1).mean() < -0.5


def test_ips_undoes_the_logged_propensities_and_caps_a_freak():
    rng = np.random.default_rng(0)
    high = rng.random(4000) < 0.8  # half of all ratings are high, but those are logged more
    propensity = np.where(high, 0.4, 0.1)
    propensity[high.argmax()] = 1e-6
    user, arm = rng.integers(4, size=(2, len(high)))
    rows = worlds.rows_of(
        user, arm, 2 + 2 * high, elsewhere=True, propensity=propensity, time=np.arange(len(high))
    )
    settings = Settings("ips", "rating", 1, 5)
    assert worlds.predict_all(fit(rows, settings, rng), (4, 4)).mean() == pytest.approx(3, abs=0.1)
    assert "weights capped at 10: 1" in train(rows, settings, np.random.default_rng(0)).reason
