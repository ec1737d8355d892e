"""Where a page draws a chart's marks, in a square of 100 that is stretched to fit.

Labels are the page's own text, so they keep their size on a phone.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from itertools import groupby

import numpy as np

from upperhand.evaluation.clusters import Floats
from upperhand.reports.blocks import Cell, Chart, Range

_TIME_FORMS = (6 * 86_400, "%d %b %Y"), (600, "%d %b %H:%M"), (0, "%H:%M:%S")
_BAR_WIDTH = 0.86


@dataclass(frozen=True)
class Drawing:
    """A path for each series, and the labels of both axes, evenly spaced."""

    paths: list[str]
    dots: list[str]
    """For each series, the points that no line reaches."""
    heights: list[str]
    """From the top down."""
    times: list[str]


def draw(chart: Chart) -> Drawing:
    values = np.array([series.values for series in chart.series], float)
    tops = values.cumsum(axis=0) if chart.stacked else values
    known = np.append(tops[np.isfinite(tops)], 0.0)
    ticks = _ticks(known.min(), known.max(), whole=chart.stacked)
    y = 100 * (ticks[-1] - tops) / (ticks[-1] - ticks[0])
    width = 100 / len(chart.starts)
    x = width * (np.arange(len(chart.starts)) + 0.5)
    if chart.stacked:
        heights = 100 * values / ticks[-1]
        paths = [
            _bars(x, *row, min(width * _BAR_WIDTH, 12)) for row in zip(y, heights, strict=True)
        ]
    else:
        paths = [_line(x, row) for row in y]
    labels = [f"{100 * tick:.4g}%" if chart.percent else f"{tick:,.10g}" for tick in ticks[::-1]]
    dots = ["" if chart.stacked else _lone_points(x, row) for row in y]
    return Drawing(paths, dots, labels, _times(chart))


def place(cell: Range, column: Iterable[Cell]) -> list[float]:
    """Of a range's low end, value and high end, from 0 to 100."""
    ranges = [other for other in column if isinstance(other, Range)]
    # A barely tried arm's interval would squeeze all the others, so it may run off the scale.
    least, most = min(r.value for r in ranges), max(r.value for r in ranges)
    reach = 2 * max(most - least, min(r.high - r.low for r in ranges))
    start = max(min(r.low for r in ranges), least - reach)
    span = min(max(r.high for r in ranges), most + reach) - start or 1.0
    ends = (100 * (x - start) / span for x in (cell.low, cell.value, cell.high))
    return [round(min(max(x, 0.0), 100.0), 1) for x in ends]


def _ticks(least: float, most: float, whole: bool) -> list[float]:
    rough = max((most - least or 1.0) / 4, float(whole))
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(least / step)
    return [step * n for n in range(first, max(math.ceil(most / step), first + 1) + 1)]


def _bars(x: Floats, y: Floats, heights: Floats, width: float) -> str:
    return "".join(
        f"M{middle - width / 2:.2f} {top:.2f}h{width:.2f}v{height:.2f}h{-width:.2f}z"
        for middle, top, height in zip(x, y, heights, strict=True)
        if height
    )


def _line(x: Floats, y: Floats) -> str:
    stretches = groupby(zip(x, y, strict=True), lambda point: math.isfinite(point[1]))
    return "".join(
        "M" + "L".join(f"{across:.2f} {down:.2f}" for across, down in points)
        for known, points in stretches
        if known
    )


def _lone_points(x: Floats, y: Floats) -> str:
    """A step of no length is drawn as a dot."""
    known = np.pad(np.isfinite(y), 1)
    lone = known[1:-1] & ~known[:-2] & ~known[2:]
    return "".join(f"M{a:.2f} {d:.2f}h0" for a, d in zip(x[lone], y[lone], strict=True))


def _times(chart: Chart) -> list[str]:
    seconds = chart.period_seconds * len(chart.starts)
    form = next(form for longer_than, form in _TIME_FORMS if seconds > longer_than)
    return [f"{chart.starts[0] + timedelta(seconds=seconds * n / 2):{form}}" for n in range(3)]
