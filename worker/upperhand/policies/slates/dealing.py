"""Draws a slate from each arm's share, which is its chance to be in the slate at all.

The shares are at most 1 and add up to the number of places. Laid end to end, best arm first, they
cover a line on which each place owns a stretch of length 1. One random offset picks the same point
in every stretch, so no arm comes twice, and an arm's chance at a place is its part of that stretch.
Madow, "On the Theory of Systematic Sampling, II", 1949.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from upperhand.policies.inputs import Flags, Floats, Ints
from upperhand.runtime.compiled import kernel, lean_step


class Requests(NamedTuple):
    """What each request may be given. The lists have no repeats, and no arms out of play."""

    offsets: Ints
    listed: Ints
    only: Flags
    eligible: Ints
    counts: Ints
    """No more than `eligible`."""
    even: Floats
    """The chance of an even draw: the floor, or 1 in the holdout."""
    luck: Floats
    rotation: float
    """The chance that the slate starts at a random place, and wraps around."""
    playing: Ints
    barred: Ints
    """Scratch space: `row + 1` for each arm that the request in that row cannot have."""


class Line(NamedTuple):
    """Room for the arms that have a share."""

    arms: Ints
    shares: Floats
    edges: Floats
    """Where each of those arms starts on the line, and where the last one ends."""
    index_of: Ints
    """Each arm's index in `arms`. It is stale for the arms that are not there."""

    @classmethod
    def empty(cls, arms: int) -> "Line":
        numbers = np.zeros((2, arms + 1), np.int32)
        return cls(numbers[0], np.empty(arms + 1), np.zeros(arms + 2), numbers[1])


@kernel
def seed(number: int) -> None:
    # Numba's own generator: handing it numpy's would cost more than a small batch does.
    np.random.seed(number)


@lean_step
def bar_excluded(requests: Requests, row: int) -> None:
    if not requests.only[row]:
        for at in range(requests.offsets[row], requests.offsets[row + 1]):
            requests.barred[requests.listed[at]] = row + 1


@lean_step
def lay_out(line: Line, length: int) -> None:
    for at in range(length):
        line.edges[at + 1] = line.edges[at] + line.shares[at]
        line.index_of[line.arms[at]] = at


@lean_step
def _draw_evenly(requests: Requests, row: int, arm: Ints) -> None:
    source, start, size = requests.playing, 0, len(requests.playing)
    if requests.only[row]:
        source, start, size = requests.listed, requests.offsets[row], requests.eligible[row]
    place = 0
    while place < requests.counts[row]:
        one = source[start + int(np.random.random() * size)]
        if requests.barred[one] != row + 1:
            requests.barred[one], arm[row, place] = row + 1, one
            place += 1


@lean_step
def _draw_from(line: Line, length: int, count: int, luck: float, turn: int, slate: Ints) -> None:
    low = 0
    for place in range(count):
        high = length - count + place
        while low < high:
            middle = (low + high) // 2
            if line.edges[middle + 1] > place + luck:
                high = middle
            else:
                low = middle + 1
        slate[(place + turn) % count] = line.arms[low]
        low += 1


@lean_step
def deal(
    requests: Requests, row: int, line: Line, length: int, arm: Ints, propensity: Floats
) -> None:
    """Fills one row. Its excluded arms must be barred, and the line laid out unless `even` is 1."""
    count, even, rotation = requests.counts[row], requests.even[row], requests.rotation
    if np.random.random() < even:
        _draw_evenly(requests, row, arm)
    else:
        turn = int(np.random.random() * count) if np.random.random() < rotation else 0
        _draw_from(line, length, count, requests.luck[row], turn, arm[row])
    for place in range(count):
        at, chance = line.index_of[arm[row, place]], 0.0
        if at < length and line.arms[at] == arm[row, place]:
            part = min(line.edges[at + 1], place + 1.0) - max(line.edges[at], float(place))
            chance = (1.0 - rotation) * max(part, 0.0) + rotation * line.shares[at] / count
        propensity[row, place] = min(even / requests.eligible[row] + (1.0 - even) * chance, 1.0)


@kernel
def deal_alike(
    requests: Requests,
    rows: NDArray[np.intp],
    line: Line,
    length: int,
    arm: Ints,
    propensity: Floats,
) -> None:
    """For requests that have one count, list no arms, and so can share a line."""
    lay_out(line, length)
    for row in rows:
        deal(requests, row, line, length, arm, propensity)
