"""What a benchmark reports, and the table of it."""

from dataclasses import dataclass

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


def print_table(sections):
    table = Table("Measure", "Result", "Target", "", "Notes", box=box.MARKDOWN)
    for name, figures in sections.items():
        table.add_row(Text(name.upper(), "bold"))
        for figure in figures:
            table.add_row(*map(Text, figure.cells()))
    console = Console()
    console.width = console.width if console.is_terminal else 200
    console.print(table)
