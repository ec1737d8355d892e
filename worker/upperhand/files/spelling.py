"""What a file's rows show about cells that could be read in two ways."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from upperhand.files.headers import metric_of
from upperhand.files.relation import Relation

DATES = ("%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y")
SAMPLE_ROWS = 20_000
_POINTS_ON_A_SCALE = re.compile(r"-?(\d|10)([.,][05]0*)?")


@dataclass(frozen=True)
class Spelling:
    """How one input, with all its parts, writes dates, rewards and names."""

    dates: tuple[str, ...]
    decimal_comma: bool
    """Whether some reward, such as 2,5, has a decimal comma."""
    thousands: str
    """The mark that some reward, such as 1,250.75, shows to stand between thousands, if any."""
    whole_numbers: tuple[str, ...]
    """The fields in which 12.0 is 12. Beside a name such as 12.5 it is not."""
    ratings: bool
    """Whether the rewards are ratings, for a caller that does not know."""


def spelling_of(database: DuckDBPyConnection, relations: Sequence[Relation]) -> Spelling:
    metrics = [field for field in relations[0].cells if metric_of(field) is not None]
    fields = [field for field in ("reward", "arm", "user", *metrics) if field in relations[0].cells]
    texts: dict[str, set[str]] = {field: set() for field in ("reward", *fields)}
    each = max(SAMPLE_ROWS // len(relations), 100)
    for relation in relations:
        cells = ", ".join(f"{relation.cells[field]} AS {field}_cell" for field in fields)
        lists = ", ".join(f"list(DISTINCT {field}_cell)" for field in fields)
        sample = f"SELECT {cells} FROM {relation.source} LIMIT {each}"
        [found] = database.sql(f"SELECT {lists} FROM ({sample})").fetchall()
        for field, distinct in zip(fields, found, strict=True):
            texts[field].update(filter(None, distinct or ()))

    amounts = texts["reward"].union(*(texts[field] for field in metrics))

    def shown(field: str, pattern: str) -> bool:
        cells = amounts if field == "reward" else texts.get(field, ())
        return any(map(re.compile(pattern).search, cells))

    marks = [mark for mark in ",." if shown("reward", rf"\d[{mark}]\d{{3}}[,.]\d")]
    numeric = dict.fromkeys(field for relation in relations for field in relation.maybe_numbers)
    return Spelling(
        dates=_dates_in(database, relations),
        decimal_comma=shown("reward", r"^[^\d.,]*\d+,\d+[^\d.,]*$"),
        thousands=marks[0] if len(marks) == 1 else "",
        whole_numbers=tuple(f for f in numeric if not shown(f, r"^-?\d+\.0*[1-9]\d*$")),
        ratings=_are_ratings(relations[0], texts["reward"]),
    )


def _are_ratings(relation: Relation, rewards: set[str]) -> bool:
    """The column's name decides if it can. Else ratings are several points on a short scale."""
    at = relation.positions.get("reward")
    name = "" if at is None else relation.header[at].casefold()
    # An export has an empty reward only where a pull was never rated.
    if relation.exported or re.search("rating|stars", name):
        return True
    if re.search("click|conver|amount|revenue", name):
        return False
    numbers = {text for text in rewards if re.search(r"\d", text)}
    if not all(map(_POINTS_ON_A_SCALE.fullmatch, numbers)):
        return False
    return len({float(text.replace(",", ".")) for text in numbers} - {0}) > 1


def _dates_in(database: DuckDBPyConnection, relations: Sequence[Relation]) -> tuple[str, ...]:
    """The spellings to try. 01/02/2024 is one only if other rows show which number is the day."""
    slashed = r"regexp_matches(t, '^\d\d?/\d\d?/\d{4}')"
    is_day = ", ".join(f"max(split_part(t, '/', {place})::INT) > 12" for place in (1, 2))
    found = []
    for relation in relations if "time" in relations[0].cells else ():
        texts = f"SELECT {relation.cells['time']} AS t FROM {relation.source}"
        if database.sql(f"SELECT 1 FROM ({texts} LIMIT 1000) WHERE {slashed} LIMIT 1").fetchall():
            found += database.sql(f"SELECT {is_day} FROM ({texts}) WHERE {slashed}").fetchall()
    first, second = (any(days[place] for days in found) for place in (0, 1))
    return DATES if first == second else ("%d/%m/%Y" if first else "%m/%d/%Y", *DATES)
