"""Steps over whole columns that take no Python step for each row."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import repeat
from typing import TypeVar

T = TypeVar("T")
H = TypeVar("H", bound=Hashable)


def distinct(rows: Iterable[H]) -> tuple[list[H], list[int]]:
    """The distinct rows in order of appearance, and each row's place among them."""
    seen: dict[H, int] = {}
    places = list(map(seen.setdefault, rows, map(len, repeat(seen))))
    return list(seen), places


def picked(column: Sequence[T] | Mapping[int, T], places: Iterable[int]) -> list[T]:
    return list(map(column.__getitem__, places))
