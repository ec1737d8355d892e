import numpy as np
import pytest

from upperhand.policies import in_holdout
from upperhand.runtime.user_keys import user_keys

KEYS = user_keys([f"user-{n}" for n in range(100_000)])


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_the_holdout_is_the_share_asked_for(share):
    assert in_holdout(KEYS, "banner", share).mean() == pytest.approx(share, rel=0.1, abs=0)


def test_a_larger_share_keeps_the_earlier_members():
    assert in_holdout(KEYS, "banner", 0.2)[in_holdout(KEYS, "banner", 0.1)].all()


def test_experiments_hold_out_users_independently():
    both = in_holdout(KEYS, "banner1", 0.2) & in_holdout(KEYS, "banner2", 0.2)
    assert both.mean() == pytest.approx(0.04, abs=0.003)


def test_members_are_the_same_in_every_release():
    assert np.flatnonzero(in_holdout(KEYS[:40], "banner", 0.2)).tolist() == [
        6,
        9,
        14,
        23,
        31,
        32,
        36,
        37,
        39,
    ]


def test_a_request_with_no_user_is_not_held_out():
    assert not in_holdout(user_keys([None]), "banner", 1.0).any()
