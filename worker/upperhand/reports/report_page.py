"""A report as one HTML page that needs no other file, no script and no network."""

import io
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from matplotlib import dates, rc_context, ticker
from matplotlib.figure import Figure

from upperhand.evaluation import wording
from upperhand.evaluation.lift import Lift
from upperhand.evaluation.report import Timeline
from upperhand.reports.report import Report

# Okabe and Ito's colours, which stay distinct to colour-blind readers.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#6b5b00")
GREY = "#b4b9c0"
MAX_ARMS_LISTED = 200
# A mean of fewer pulls is mostly noise, and would stretch the chart's scale.
MIN_PULLS_PLOTTED = 20
STYLE: Any = {
    "svg.fonttype": "none",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "timezone": "UTC",
}


def render_page(report: Report) -> str:
    figures, clicks = report.figures, report.clicks
    charts = {}
    colours = dict(zip(figures.arms, COLOURS, strict=False))
    if figures.lift and figures.lift.low is not None:
        charts["lift"] = _svg(1.1, _draw_interval, figures.lift, clicks)
    if timeline := figures.timeline:
        charts["shares"] = _svg(2.8, _draw_shares, timeline, colours)
        arms = [(timeline.arms[name], colour) for name, colour in colours.items()]
        charts["means"] = _svg(2.8, _draw_means, timeline, arms, report.arm_clicks)
        if figures.lift:
            groups = [(timeline.policy, COLOURS[0]), (timeline.holdout, GREY)]
            charts["groups"] = _svg(2.4, _draw_means, timeline, groups, clicks)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["count"] = "{:,}".format
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        report=report,
        figures=figures,
        arms=list(figures.arms.items())[:MAX_ARMS_LISTED],
        wording=wording,
        charts=charts,
        colours=colours,
        blue=COLOURS[0],
        grey=GREY,
    )


def _svg(height: float, draw: Callable[..., None], *arguments: object) -> Markup:
    """Charts hold no text of the user's: the page's own legends name the arms."""
    with rc_context(STYLE):
        figure = Figure(figsize=(9, height), layout="constrained")
        draw(figure.subplots(), *arguments)
        figure.savefig(text := io.StringIO(), format="svg", metadata={"Creator": None})
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])


def _draw_interval(axes: Any, lift: Lift, clicks: bool) -> None:
    axes.axvline(0, color="#333", linewidth=1)
    axes.plot(
        [lift.low, lift.high], [0, 0], color=COLOURS[0], lw=8, alpha=0.35, solid_capstyle="butt"
    )
    axes.plot([lift.difference], [0], "o", color=COLOURS[0], markersize=9)
    axes.set(yticks=[], xlabel="Extra reward per impression, against the holdout")
    axes.spines["left"].set_visible(False)
    if clicks:
        axes.xaxis.set_major_formatter(ticker.PercentFormatter(1))


def _draw_shares(axes: Any, timeline: Timeline, colours: dict[str, str]) -> None:
    total = np.array(timeline.total.pulls)
    named = [np.array(timeline.arms[name].pulls) for name in colours]
    edges = _edges(timeline)
    below = np.zeros(len(total))
    for pulls, colour in zip([*named, total - sum(named)], [*colours.values(), GREY], strict=True):
        above = below + pulls / np.maximum(total, 1)
        axes.stairs(above, edges, baseline=below, fill=True, color=colour)
        below = above
    axes.set_ylim(0, 1)
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    _time_axis(axes, edges)


def _draw_means(axes: Any, timeline: Timeline, lines: list[Any], clicks: bool) -> None:
    edges = _edges(timeline)
    for trend, colour in reversed(lines):
        enough = np.array(trend.pulls) >= min(MIN_PULLS_PLOTTED, max(timeline.total.pulls) / 10)
        means = np.where(enough, np.array(trend.mean, dtype=float), np.nan)
        axes.plot((edges[:-1] + edges[1:]) / 2, means, ".-", color=colour)
    axes.grid(axis="y", color="#eceef1")
    if clicks:
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    _time_axis(axes, edges)


def _edges(timeline: Timeline) -> Any:
    first = dates.date2num(timeline.starts[0])  # type: ignore[no-untyped-call]
    return first + np.arange(len(timeline.starts) + 1) * timeline.period_seconds / 86_400


def _time_axis(axes: Any, edges: Any) -> None:
    axes.set_xlim(edges[0], edges[-1])
    axes.xaxis_date()
    locator = axes.xaxis.get_major_locator()
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
