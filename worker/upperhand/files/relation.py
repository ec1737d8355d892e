"""What each format makes of a file: SQL whose wanted cells are text."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

NAMES = ("arm", "user", "id")


@dataclass(frozen=True)
class Relation:
    source: str
    """SQL to select from."""
    cells: dict[str, str]
    """SQL for each field's text."""
    unit: str
    numbers: Callable[[], Iterator[int]]
    """The number by which a person finds each row. It may be slow, since only errors need it."""
    malformed: str = "NULL"
    """SQL for what is wrong with a row as a whole."""
    blank: str = "false"
    exported: bool = False


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
