import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import worlds
from upperhand.factorization import Model, Settings, UnreadableModel, train
from upperhand.runtime.user_keys import user_keys

STORED = (Path(__file__).parent / "model-v1.bin").read_bytes()
"""Clicks of users "0" to "19" on arms "0" to "3": 0.5 if both are odd or even, else 0.1."""


@pytest.fixture
def model():
    return Model.from_bytes(STORED)


def affinity(model, users, arms):
    return model.affinity(model.user_rows(user_keys(users)), model.arm_rows(arms))


def test_a_model_stored_in_the_first_format_still_predicts(model):
    alike = np.arange(20)[:, None] % 2 == np.arange(4) % 2
    predictions = worlds.predict_all(model, (20, 4))
    np.testing.assert_allclose(predictions, np.where(alike, 0.5, 0.1), atol=0.08)
    assert ((affinity(model, worlds.names(20), worlds.names(4)) > 1) == alike).all()


def test_storing_changes_nothing(model):
    again = Model.from_bytes(model.to_bytes())
    np.testing.assert_array_equal(*(worlds.predict_all(m, (21, 5)) for m in (model, again)))
    np.testing.assert_array_equal(*(affinity(m, ["1"], ["1", "2"]) for m in (model, again)))


def test_a_newer_format_is_refused_by_name():
    with pytest.raises(UnreadableModel, match="format version 9"):
        Model.from_bytes(STORED[:8] + b"\x09" + STORED[9:])


@pytest.mark.parametrize("length", [0, 10, 30, len(STORED) - 1])
def test_a_model_cut_short_is_refused(length):
    with pytest.raises(UnreadableModel):
        Model.from_bytes(STORED[:length])


def test_unknown_users_and_arms_have_an_affinity_of_one(model):
    found = affinity(model, ["0", "stranger", None], ["0", "new"])
    assert found.dtype == np.float32
    assert (found == 1).tolist() == [[False, True], [True, True], [True, True]]
    assert affinity(model, [], ["0"]).shape == (0, 1)
    assert affinity(model, ["0"], []).shape == (1, 0)


def test_a_stranger_is_predicted_the_arms_mean_and_a_new_arm_a_typical_one(model):
    predictions = worlds.predict_all(model, (21, 5))
    np.testing.assert_allclose(predictions[20], predictions[:20].mean(0), rtol=0.05)
    assert ((predictions[:, 4] > 0.15) & (predictions[:, 4] < 0.35)).all()


def test_a_large_batch_gets_the_same_affinities_as_small_ones(model):
    users, arms = worlds.names(21), worlds.names(5)
    np.testing.assert_allclose(
        affinity(model, users * 2000, arms), np.tile(affinity(model, users, arms), (2000, 1)), 1e-5
    )


def test_an_erased_user_is_gone_and_the_others_are_untouched(model):
    erased = model.without_users(user_keys(["3", "never seen"]))
    assert user_keys(["3"]).tobytes() not in erased.to_bytes()
    expected = affinity(model, worlds.names(20), worlds.names(4))
    expected[3] = 1
    np.testing.assert_allclose(affinity(erased, worlds.names(20), worlds.names(4)), expected, 1e-6)


def test_a_model_with_every_user_erased_still_answers(model):
    empty = Model.from_bytes(model.without_users(model.user_keys).to_bytes())
    assert (affinity(empty, ["0", "1"], ["0"]) == 1).all()
    assert worlds.predict_all(empty, (1, 1)) == pytest.approx(0.3, abs=0.05)


def test_each_arms_affinity_averages_one_over_the_traffic():
    rng = np.random.default_rng(0)
    user, arm = rng.zipf(1.3, 20_000) % 300, rng.integers(8, size=20_000)
    clicks = rng.random(len(user)) < np.where(user % 2 == arm % 2, 0.3, 0.05)
    model = train(worlds.rows_of(user, arm, clicks, elsewhere=False), Settings(), rng).model
    means = affinity(model, [str(u) for u in user], worlds.names(8)).mean(0)
    np.testing.assert_allclose(means, 1, atol=0.02)


def test_serving_a_model_does_not_load_the_compiler():
    code = "import sys; from upperhand.factorization import Model; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
