import numpy as np

from upperhand.log.schema import identities
from upperhand.runtime.user_keys import NO_USER, known_users, text_keys, user_keys

PLACEHOLDERS = ["undefined", "null", "None", "NaN", "00000000-0000-0000-0000-000000000000", ""]


def test_what_programs_print_for_a_missing_user_means_no_user():
    assert known_users([*PLACEHOLDERS, None]) == [None] * 7
    assert user_keys(PLACEHOLDERS).tolist() == [NO_USER] * 6


def test_other_users_are_kept_as_strings():
    assert known_users(["ann", 0, 42, None, "Nan", "null"]) == ["ann", "0", "42", None, "Nan", None]
    assert user_keys(["ann", "0"]).tolist() == text_keys(["ann", "0"]).tolist()


def test_a_decision_named_like_a_missing_user_keeps_its_own_identity():
    assert len(set(identities(PLACEHOLDERS, np.zeros(6, np.int64)).tolist())) == 6
