"""What each format makes of a file: SQL whose wanted cells are text."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

NAMES = ("arm", "user", "id")


@dataclass(frozen=True)
class Relation:
    """One file as SQL, and what is needed to speak of its rows and columns."""

    source: str
    """SQL to select from."""
    cells: dict[str, str]
    """SQL for each field's text."""
    header: list[str]
    positions: dict[str, int]
    """Where in `header` each field was found."""
    unit: str
    numbers: Callable[[], Iterator[int]]
    """The number by which a person finds each row. It may be slow, since only errors need it."""
    malformed: str = "NULL"
    """SQL for what is wrong with a row as a whole."""
    blank: str = "false"
    exported: bool = False
    maybe_numbers: tuple[str, ...] = ()
    """The fields in which `12.0` may be the number 12, and not a name."""
    omits_nulls: bool = False
    """Whether a column leaves no trace in a file where it is always empty."""

    @property
    def unread_columns(self) -> list[str]:
        read = self.positions.values()
        return [name for at, name in enumerate(self.header) if name and at not in read]


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def literals(texts: Iterable[str]) -> str:
    return ", ".join(map(literal, texts))
