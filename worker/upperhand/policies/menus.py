"""What each request may be given, and the draws that every policy shares.

The floor and the holdout are drawn first. A policy then settles each open request: it draws an
arm, or if the floor has drawn one, says how likely it would itself have been to draw that arm.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from upperhand.policies.inputs import NO_ARM, Batch, Flags, Floats, Ints
from upperhand.runtime.compiled import kernel, step


class Menus(NamedTuple):
    """Each request's eligible arms, and the draws made for it so far."""

    offsets: Ints
    listed: Ints
    """As in `Eligibility`, but with no repeats and no arms out of play."""
    only: Flags
    open: Flags
    """False for the holdout, and where no arm is eligible."""
    luck: Floats
    """A uniform number for each request."""
    arm: Ints
    propensity: Floats
    floor: float
    marks: Ints
    """Scratch space, one for each arm."""


def prepare(batch: Batch, in_play: Flags, floor: float, rng: np.random.Generator) -> Menus:
    """Cleans the lists and draws the floor and the holdout."""
    size, given = batch.size, batch.eligibility
    menus = Menus(
        np.zeros(size + 1, np.int32) if given is None else given.offsets.copy(),
        np.empty(0, np.int32) if given is None else given.arms.copy(),
        np.zeros(size, np.bool_) if given is None else given.only,
        np.ones(size, np.bool_) if batch.holdout is None else ~batch.holdout,
        rng.random(size),
        np.empty(size, np.int32),
        np.empty(size),
        floor,
        np.zeros(len(in_play), np.int32),
    )
    _prepare(*menus, in_play, in_play.nonzero()[0])
    return menus


def shortlist(menus: Menus, in_play: Flags, rank: Floats, spare: int) -> Ints:
    """The arms that stand for all in play: top ones, enough for each request to keep `spare`."""
    pool = in_play.nonzero()[0].astype(np.int32)
    if len(pool) > 2 * spare and not menus.only.all():
        size = spare + int(np.diff(menus.offsets)[~menus.only].max())
        if size < len(pool):
            return pool[np.argpartition(rank[pool], -size)[-size:]]
    return pool


def scratch(menus: Menus) -> tuple[Ints, Floats]:
    """Room for one request's candidates and their weights."""
    return np.empty(len(menus.marks) + 1, np.int32), np.empty(len(menus.marks))


@kernel
def _prepare(
    offsets: Ints,
    listed: Ints,
    only: Flags,
    is_open: Flags,
    luck: Floats,
    arm: Ints,
    propensity: Floats,
    floor: float,
    marks: Ints,
    in_play: Flags,
    playing: NDArray[np.intp],
) -> None:
    end = 0
    given_end = offsets[0]
    offsets[0] = 0
    for row in range(len(arm)):
        start, given_start, given_end = end, given_end, offsets[row + 1]
        for at in range(given_start, given_end):
            one = listed[at]
            if 0 <= one < len(in_play) and in_play[one] and marks[one] != row + 1:
                marks[one] = row + 1
                listed[end] = one
                end += 1
        offsets[row + 1] = end
        count = end - start if only[row] else len(playing) - (end - start)
        even = floor if is_open[row] else 1.0
        arm[row] = NO_ARM
        if count == 0:
            is_open[row] = False
            propensity[row] = 0.0
            continue
        propensity[row] = even / count
        if luck[row] >= even:
            luck[row] = (luck[row] - even) / (1.0 - even)
            continue
        place = min(int(luck[row] / even * count), count - 1)
        if only[row]:
            arm[row] = listed[start + place]
            continue
        # An excluded arm among the first `count` stands for an eligible one beyond them.
        arm[row] = playing[place]
        if marks[arm[row]] == row + 1:
            rank = 0
            for at in range(start, end):
                rank += listed[at] <= playing[place]
            place = count - 1
            while rank:
                place += 1
                rank -= marks[playing[place]] != row + 1
            arm[row] = playing[place]


@step
def candidates(
    row: int, offsets: Ints, listed: Ints, only: Flags, marks: Ints, pool: Ints, out: Ints
) -> int:
    """Writes a request's eligible arms to `out` and counts them; `pool` stands for all in play."""
    count = 0
    if only[row]:
        for at in range(offsets[row], offsets[row + 1]):
            out[count] = listed[at]
            count += 1
        return count
    for at in range(offsets[row], offsets[row + 1]):
        marks[listed[at]] = -1 - row
    for one in pool:
        out[count] = one
        count += marks[one] != -1 - row
    return count


@step
def settle(arms: Ints, weights: Floats, count: int, luck: float, drawn: int) -> tuple[int, float]:
    """An arm drawn by the weights, unless the floor has `drawn` one; and its probability."""
    total = 0.0
    for at in range(count):
        total += weights[at]
    left = luck * total
    found = -1
    for at in range(count):
        if drawn == arms[at] or (drawn == NO_ARM and left >= 0.0 and weights[at] > 0.0):
            found = at
            left -= weights[at]
    if found < 0:
        return drawn, 0.0
    return arms[found], weights[found] / total


@kernel
def deal(
    arms: Ints,
    weights: Floats,
    held_out: Flags,
    floor: float,
    playing: NDArray[np.intp],
    luck: Floats,
    arm: Ints,
    propensity: Floats,
) -> None:
    """Splits a batch with no eligibility by the weights, as exactly as whole numbers allow.

    Systematic sampling and a shuffle leave each request's own probabilities equal to the shares.
    `luck` holds one uniform number more than twice the requests.
    """
    size = open_rows = len(arm)
    for held in held_out:
        open_rows -= held
    total = 0.0
    for weight in weights:
        total += weight
    share = np.zeros(playing[-1] + 1)
    dealt = 0
    reached = 0.0
    for at in range(len(arms)):
        share[arms[at]] = weights[at] / total
        reached += weights[at]
        while dealt < open_rows and (dealt + luck[-1]) * total <= reached * open_rows:
            other = int(luck[dealt] * (dealt + 1))
            arm[dealt] = arm[other]
            arm[other] = arms[at]
            dealt += 1
    for row in range(size - 1, -1, -1):
        even = 1.0
        if not (len(held_out) and held_out[row]):
            even = floor
            dealt -= 1
            arm[row] = arm[dealt]
        if luck[size + row] < even:
            arm[row] = playing[min(int(luck[size + row] / even * len(playing)), len(playing) - 1)]
        propensity[row] = (1.0 - even) * share[arm[row]] + even / len(playing)
