"""Steps over whole columns that take no Python step for each row."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from itertools import repeat
from operator import itemgetter
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
H = TypeVar("H", bound=Hashable)


def distinct(rows: Sequence[H]) -> tuple[list[H], NDArray[np.int64]]:
    """The distinct rows in order of appearance, and each row's place among them."""
    if are_alike(rows):
        return [rows[0]], np.zeros(len(rows), np.int64)
    seen: dict[H, int] = {}
    places = np.fromiter(map(seen.setdefault, rows, map(len, repeat(seen))), np.int64, len(rows))
    return list(seen), places


def count_each(rows: Sequence[H]) -> Mapping[H, int]:
    return {rows[0]: len(rows)} if are_alike(rows) else Counter(rows)


def picked(column: Sequence[T] | Mapping[int, T], places: Sequence[int]) -> list[T]:
    if len(places) < 2:
        return [column[place] for place in places]
    return list(itemgetter(*places)(column))


def grouped(rows: Sequence[H]) -> dict[H, Sequence[int]]:
    """Each distinct row's places, in order of appearance."""
    if are_alike(rows):
        return {rows[0]: range(len(rows))}
    places: dict[H, list[int]] = {row: [] for row in dict.fromkeys(rows)}
    for place, row in enumerate(rows):
        places[row].append(place)
    return dict(places)


def are_alike(rows: Sequence[H]) -> bool:
    """Comparing is several times faster than hashing, and most batches have one experiment."""
    return bool(rows) and rows[0] == rows[-1] and rows.count(rows[0]) == len(rows)
