"""Steps over whole columns that take no Python step for each row."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import repeat
from operator import itemgetter
from typing import TypeVar

T = TypeVar("T")
H = TypeVar("H", bound=Hashable)


def distinct(rows: Iterable[H]) -> tuple[list[H], list[int]]:
    """The distinct rows in order of appearance, and each row's place among them."""
    seen: dict[H, int] = {}
    places = list(map(seen.setdefault, rows, map(len, repeat(seen))))
    return list(seen), places


def picked(column: Sequence[T] | Mapping[int, T], places: Sequence[int]) -> list[T]:
    if len(places) < 2:
        return [column[place] for place in places]
    return list(itemgetter(*places)(column))


def grouped(rows: Sequence[H]) -> dict[H, Sequence[int]]:
    """Each distinct row's places."""
    if rows and rows.count(rows[0]) == len(rows):
        return {rows[0]: range(len(rows))}
    places: dict[H, list[int]] = {row: [] for row in set(rows)}
    for place, row in enumerate(rows):
        places[row].append(place)
    return dict(places)
