"""Shares for the policies that go by bounds: a level falls until the arms above it fill the places.

An arm's share is the exposure that would bring its bound down to that level, as a part of the
exposure that a place of its own would give it.
"""

import math
from typing import Any

import numpy as np

from upperhand.policies.inputs import Curves, Floats, Ints
from upperhand.policies.slates.dealing import Line, Requests, bar_excluded, deal, lay_out
from upperhand.policies.slates.leaders import find_leaders, insert
from upperhand.runtime.compiled import kernel, lean_step

RIVALS = 8  # one request considers so many arms more than twice its places
SLIVER = 1e-3  # of a pull: the least that is planned for, so that equal arms share
TOLERANCE = 0.1  # in places. The shares are then interpolated, to add up exactly.
# Arms are ordered by the mean plus this much of the width, so trials tend to the later places.
ORDER_WIDTH = 0.6

# The rows of the table of candidates. A place of its own multiplies an arm's weight by 1 + GROWTH.
MEAN, WIDTH, GROWTH, SHARE, ROWS = range(5)


def plan(curves: Curves, playing: Ints, count: int, decisions: float, line: Line) -> int:
    """Writes the shares of so many like requests to the line, and returns its length."""
    mean, upper, weight = curves.mean[playing], curves.upper[playing], curves.weight[playing]
    growth = curves.look_ahead + (SLIVER + curves.gains[:count].mean() * (decisions - 1.0)) / weight
    table = np.empty((ROWS, len(playing)))
    table[MEAN], table[WIDTH], table[GROWTH] = mean, upper - mean, growth
    low = np.partition(mean + table[WIDTH] / np.sqrt(1.0 + growth), -count)[-count]
    near = np.flatnonzero(upper >= low * (1.0 - 1e-9))
    table = table.take(near, axis=1)
    _share(table, len(near), count, low, upper.max())
    kept = np.flatnonzero(table[SHARE])
    kept = kept[np.argsort(-(table[MEAN] + ORDER_WIDTH * table[WIDTH])[kept])]
    line.arms[: len(kept)], line.shares[: len(kept)] = playing[near[kept]], table[SHARE, kept]
    return len(kept)


@lean_step
def _share_at(table: Floats, at: int, level: float) -> float:
    ratio = (table[WIDTH, at] + 1e-150) / max(level - table[MEAN, at], 1e-200)
    share: float = min(max((ratio * ratio - 1.0) / table[GROWTH, at], 0.0), 1.0)
    return share


@lean_step
def _total_at(table: Floats, size: int, level: float) -> float:
    total = 0.0
    for at in range(size):
        total += _share_at(table, at, level)
    return total


@kernel
def _share(table: Floats, size: int, count: int, low: float, high: float) -> None:
    """At level `low` at least `count` arms have a whole share, and above `high` fewer have any."""
    low, high = low * (1.0 - 1e-9) - 1e-100, high * (1.0 + 1e-9) + 1e-100
    most, least = _total_at(table, size, low), _total_at(table, size, high)
    for _ in range(50):
        if most - count < 1e-9 or most - least < TOLERANCE:
            break
        level = (low + high) / 2
        total = _total_at(table, size, level)
        if total >= count:
            low, most = level, total
        else:
            high, least = level, total
    part = (count - least) / (most - least)
    for at in range(size):
        above = _share_at(table, at, high)
        table[SHARE, at] = above + part * (_share_at(table, at, low) - above)


@kernel
def deal_each(
    requests: Requests,
    first: int,
    likings: Any,
    hopes: Any,
    column: Ints,
    pool: Ints,
    curves: Curves,
    crowd: float,
    line: Line,
    arm: Ints,
    propensity: Floats,
) -> None:
    """Fills a row for each row of `likings`. Each slate narrows the curves for the next.

    An arm's mean is multiplied by the user's liking for it, and its bound by their hope.
    """
    mean, upper, weight = curves.mean, curves.upper, curves.weight
    room = 2 * len(curves.gains) + RIVALS
    table, tops = np.empty((ROWS, room)), np.empty(room)
    leaders, order = np.empty(room, np.int32), np.empty(room, np.int32)
    for row in range(first, first + len(likings)):
        count, liking, length = requests.counts[row], likings[row - first], 0
        bar_excluded(requests, row)
        if count > 0 and requests.even[row] < 1.0:
            most, hope = 2 * count + RIVALS, hopes[row - first]
            size = find_leaders(requests, row, pool, upper, hope, column, most, leaders, tops)
            low = np.inf
            for at in range(size):
                one = leaders[at]
                table[MEAN, at] = min(mean[one] * liking[column[one]], tops[at])
                table[WIDTH, at] = tops[at] - table[MEAN, at]
                table[GROWTH, at] = curves.look_ahead + SLIVER / weight[one]
                if at < count:
                    width = table[WIDTH, at] / math.sqrt(1.0 + table[GROWTH, at])
                    low = min(low, table[MEAN, at] + width)
            while size > count and tops[size - 1] < low:
                size -= 1
            _share(table, size, count, low, tops[count - 1])
            for at in range(size):
                if table[SHARE, at] > 0.0:
                    insert(
                        at, table[MEAN, at] + ORDER_WIDTH * table[WIDTH, at], length, order, tops
                    )
                    length += 1
            for at in range(length):
                line.arms[at], line.shares[at] = leaders[order[at]], table[SHARE, order[at]]
            lay_out(line, length)
        deal(requests, row, line, length, arm, propensity)
        for place in range(count):
            one = arm[row, place]
            grown = weight[one] + crowd * curves.gains[place] * liking[column[one]]
            upper[one] = mean[one] + (upper[one] - mean[one]) * math.sqrt(weight[one] / grown)
            weight[one] = grown
