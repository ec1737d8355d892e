"""A model learns tastes apart from the positions in which arms were shown."""

from dataclasses import replace

import numpy as np
import pytest

from upperhand.factorization import Rows, Settings, fit, train

USERS, ARMS, SIZE = 300, 6, 60_000


def log(rates, placed, rng):
    """`placed` gives each row's bias from its user and arm."""
    user, arm = rng.integers(USERS, size=SIZE), rng.integers(ARMS, size=SIZE)
    exposure = placed(user, arm).astype(np.float32)
    return Rows(
        user.astype(np.int32),
        arm.astype(np.int32),
        np.float32(rng.random(SIZE) < rates[arm] * exposure),
        np.full(SIZE, np.nan, np.float32),
        np.arange(SIZE),
        np.zeros(SIZE, bool),
        np.arange(1, USERS + 1, dtype=np.uint64),
        list(map(str, range(ARMS))),
        exposure,
    )


@pytest.mark.parametrize("method", ["anchored", "naive"])
def test_an_arm_is_predicted_as_in_the_first_position_wherever_it_was_shown(method):
    rng, rates = np.random.default_rng(0), np.array([0.1, 0.1, 0.2, 0.2, 0.3, 0.3])
    rows = log(rates, lambda user, arm: np.where(arm % 2, 0.4, 1.0), rng)
    model = fit(rows, Settings(method), rng)
    assert model.arm_means[:ARMS] == pytest.approx(rates, rel=0.15)


def test_what_a_user_was_shown_first_does_not_pass_for_their_taste():
    rng = np.random.default_rng(1)
    rows = log(np.full(ARMS, 0.3), lambda user, arm: np.where((user + arm) % 2, 0.3, 1.0), rng)
    assert train(replace(rows, exposure=None), Settings(), rng).model is not None
    assert train(rows, Settings(), rng).model is None
