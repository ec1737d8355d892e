"""What a benchmark reports, and the table of it."""

import json
import sys
import time
import traceback
from dataclasses import asdict, dataclass

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


class WrongOutput(Exception):
    """A contender did not do the whole job, so its time means nothing."""


def expect(what, found, wanted):
    if found != wanted:
        raise WrongOutput(f"{what}: {found} instead of {wanted}")


@dataclass(frozen=True)
class Figure:
    measure: str
    value: float | None
    """None if it could not be measured, which counts as a miss."""
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None
    note: str = ""

    @property
    def met(self):
        if self.value is None:
            return False
        if self.at_least is not None:
            return self.value >= self.at_least
        return None if self.at_most is None else self.value <= self.at_most

    def cells(self):
        target = ""
        if self.at_least is not None:
            target = f">= {_number(self.at_least)}"
        elif self.at_most is not None:
            target = f"<= {_number(self.at_most)}"
        value = "failed" if self.value is None else f"{_number(self.value)} {self.unit}".strip()
        verdict = {None: "", True: "met", False: "MISSED"}[self.met]
        return self.measure, value, target, verdict, self.note


def _number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def run(name, part, rig):
    """A part that fails is a row of the table, and the others still run."""
    started = time.monotonic()
    try:
        for figure in part(rig):
            print(*filter(None, figure.cells()), sep=" | ", file=sys.stderr)
            yield figure
    except Exception as error:
        traceback.print_exc()
        yield Figure(name, None, note=repr(error)[:200])
    print(f"({name} took {time.monotonic() - started:.0f} s)", file=sys.stderr)


def report(sections, file, scale):
    """Prints the table. Returns the exit status: 1 if something could not be measured."""
    _print_table(sections)
    rows = [
        {"section": section, **asdict(figure), "met": figure.met}
        for section, figures in sections.items()
        for figure in figures
    ]
    if file:
        text = json.dumps({"scale": scale, "figures": rows}, indent=1, default=lambda n: n.item())
        file.write_text(text)
    return int(any(row["value"] is None for row in rows))


def _print_table(sections):
    table = Table("Measure", "Result", "Target", "", "Notes", box=box.MARKDOWN)
    for name, figures in sections.items():
        table.add_row(Text(name.upper(), "bold"))
        for figure in figures:
            table.add_row(*map(Text, figure.cells()))
    console = Console()
    console.width = console.width if console.is_terminal else 200
    console.print(table)
