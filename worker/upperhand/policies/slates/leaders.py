"""Finds one request's highest-scoring eligible arms."""

from typing import Any

from upperhand.policies.inputs import Floats, Ints
from upperhand.policies.slates.dealing import Requests
from upperhand.runtime.compiled import lean_step


@lean_step
def insert(arm: int, score: float, at: int, arms: Ints, scores: Floats) -> None:
    """Adds an arm to the `at` arms that are in descending order, behind its equals."""
    while at and scores[at - 1] < score:
        arms[at], scores[at] = arms[at - 1], scores[at - 1]
        at -= 1
    arms[at], scores[at] = arm, score


@lean_step
def find_leaders(
    requests: Requests,
    row: int,
    pool: Ints,
    score: Floats,
    liking: Any,
    column: Ints,
    most: int,
    arms: Ints,
    scores: Floats,
) -> int:
    """Writes up to `most` of them, best first, and counts them. `pool` stands for all in play.

    An arm's score is multiplied by `liking[column[arm]]`.
    """
    if requests.only[row]:
        pool = requests.listed[requests.offsets[row] : requests.offsets[row + 1]]
    found, least, barred = 0, -1.0, requests.barred
    for at in range(len(pool)):
        arm = pool[at]
        own = score[arm] * liking[column[arm]]
        if (own > least or found < most) and barred[arm] != row + 1:
            insert(arm, own, min(found, most - 1), arms, scores)
            found = min(found + 1, most)
            least = scores[found - 1]
    return found
