"""What a section of a report is made of. The terminal, the page and the console all show these.

Text is always escaped where it is shown, so it may hold users' names.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from markupsafe import Markup

Tone = Literal["plain", "good", "bad", "wait"]


class Phrase(str):
    """A sentence whose `{}` stand for users' names: quoted in text, and set apart in a page."""

    _parts: tuple[str, tuple[str, ...]]

    def __new__(cls, sentence: str, *names: str) -> "Phrase":
        self = super().__new__(cls, sentence.format(*(f'"{name}"' for name in names)))
        self._parts = sentence, names
        return self

    def __html__(self) -> Markup:
        sentence, names = self._parts
        marked = (Markup('<bdi class="name">{}</bdi>').format(name) for name in names)
        return Markup.escape(sentence).format(*marked)


@dataclass(frozen=True)
class Finding:
    """A section's main sentence."""

    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Note:
    """Small print."""

    text: str


@dataclass(frozen=True)
class Tagged:
    """A cell with a name, and a word or two about it."""

    text: str
    tag: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Bar:
    """A cell that a page also draws as a bar, with `share` from 0 to 1."""

    text: str
    share: float


@dataclass(frozen=True)
class Range:
    """A cell that a page also draws as an interval. All those of a column share one scale."""

    text: str
    value: float
    low: float
    high: float


Cell = str | Tagged | Bar | Range


@dataclass(frozen=True)
class Table:
    """The first cell of each row names the row. Keep to about 50 rows and 6 columns."""

    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    prose: bool = False
    """The cells hold words and not numbers, so they are set to the left."""


@dataclass(frozen=True)
class Series:
    """A chart's values for each period. None leaves a gap."""

    name: str
    values: Sequence[float | None]
    muted: bool = False
    """It is drawn in grey."""


@dataclass(frozen=True)
class Chart:
    """Up to eight series over time. A terminal shows only a stacked one, as each series' share."""

    title: str
    starts: Sequence[datetime]
    period_seconds: int
    series: Sequence[Series]
    stacked: bool = False
    percent: bool = False


Block = str | Finding | Note | Table | Chart


@dataclass(frozen=True)
class Section:
    """One titled part of a report."""

    title: str
    blocks: Sequence[Block]
    json: dict[str, object] | None = None
    """Keys that `report --json` gains."""
