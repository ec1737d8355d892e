"""Prints a report's sections in a terminal."""

import numpy as np
import rich.table

from upperhand.cli.shared import out, printable
from upperhand.reports.blocks import Cell, Chart, Finding, Note, Section, Table, Tagged

NARROWEST_NAME = 12
SPARK_WIDTH = 30
BARS = "▁▂▃▄▅▆▇█"
_STYLES = {"plain": "bold", "good": "bold green", "bad": "bold red", "wait": "bold yellow"}


def print_section(section: Section) -> None:
    out.print("\n" + printable(section.title), style="bold underline")
    for block in section.blocks:
        # The terminal wraps sentences, so that each stays on one line in a pipe or a file.
        if isinstance(block, str):
            out.print(printable(block), soft_wrap=True)
        elif isinstance(block, Finding | Note):
            style = _STYLES[block.tone] if isinstance(block, Finding) else "dim"
            out.print(printable(block.text), style=style, soft_wrap=True)
        elif isinstance(block, Table):
            _print_table(block)
        elif block.stacked:
            _print_table(_shares(block))


def _print_table(table: Table) -> None:
    grid = rich.table.Table(box=None, pad_edge=False)
    for at, heading in enumerate(table.headings):
        widest = max((len(_text(row[at])) for row in table.rows), default=0)
        if at and not table.prose:  # A long heading wraps before a number does.
            width = max(widest, min(len(heading), 10), *map(len, heading.split()))
            grid.add_column(printable(heading), justify="right", width=width)
        else:
            grid.add_column(printable(heading), overflow="fold")
    for row in table.rows:
        grid.add_row(*map(_text, row))
    fixed = sum(column.width + 2 for column in grid.columns if column.width)
    if not table.prose:
        grid.columns[0].max_width = max(out.width - fixed, NARROWEST_NAME)
        grid.width = None if fixed + NARROWEST_NAME <= out.width else fixed + NARROWEST_NAME
    out.print(grid, crop=False)


def _text(cell: Cell) -> str:
    if isinstance(cell, Tagged):
        return printable(f"{cell.text} ({cell.tag})")
    return printable(cell if isinstance(cell, str) else cell.text)


def _shares(chart: Chart) -> Table:
    bars = BARS if out.encoding.startswith("utf") else "_.-=+*#@"
    starts = range(0, len(chart.starts), -(-len(chart.starts) // SPARK_WIDTH))
    parts = np.add.reduceat(np.array([s.values for s in chart.series], float), starts, axis=1)
    shares = parts / np.maximum(parts.sum(axis=0), 1)
    rows = [
        (series.name, "".join(bars[round(7 * share)] if share else " " for share in row))
        for series, row in zip(chart.series, shares, strict=True)
    ]
    return Table(("Arm", f"Share since {chart.starts[0]:%Y-%m-%d %H:%M}"), rows, prose=True)
