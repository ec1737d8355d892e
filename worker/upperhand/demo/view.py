"""What the demo shows. It fits a terminal of 80 by 24."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from upperhand.demo.site import (
    BANNERS,
    FILMS,
    GENRES,
    POLICIES,
    REGULARS,
    SUITED,
    Viewing,
    Visitors,
)

_TITLES = {"ucb": "ucb", "even": "even split"}


@dataclass(frozen=True)
class Frame:
    """The figures of one moment."""

    status: dict[str, Any]
    """Each experiment, as `upperhand status --json` has it."""
    visitors: Visitors
    requests_a_second: float | None
    latency: float | None

    def total(self, experiment: str, counter: str) -> int:
        return round(sum(arm[counter] for arm in self.status[experiment]["arms"].values()))


def picture(frame: Frame, footer: str) -> RenderableType:
    return Group(
        _heading("Which banner?", "The service is not told the true conversion rates."),
        _banners(frame),
        Text(_earnings(frame), "bold green"),
        "",
        _heading("Which film?", f"Each of {len(REGULARS)} regulars has a secret favourite genre."),
        _films(frame.visitors),
        Text(_model(frame), "bold green" if frame.status[FILMS]["model"] else ""),
        "",
        _heading("Which offer?", "Visitors have no name, but their context has a device."),
        _offers(frame.visitors),
        "",
        Text(_monitoring(frame), "dim"),
        Text(footer, "dim"),
    )


def line(frame: Frame) -> str:
    """For output that is not a terminal."""
    ucb, even = (frame.total(policy, "reward_sum") for policy in POLICIES)
    model = frame.status[FILMS]["model"] or "none"
    visits = frame.visitors.visits
    return (
        f"{visits:6,} visitors   conversions: ucb {ucb:5,}, even split {even:5,}   model: {model}"
    )


def _heading(question: str, note: str) -> Text:
    return Text.assemble((question, "bold"), " ", note)


def _table() -> Table:
    return Table(box=None, pad_edge=False, padding=(0, 1, 0, 0), header_style="dim")


def _bar(share: float, width: int, style: str) -> Text:
    whole, eighths = divmod(round(8 * width * share), 8)
    return Text(("█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip()).ljust(width), style)


def _banners(frame: Frame) -> Table:
    table = _table()
    table.add_column("arm")
    table.add_column("true ", justify="right")
    for policy in POLICIES:
        table.add_column(_TITLES[policy], header_style="bold not dim")
        for heading, width in ("pulls", 6), ("conv.", 5), ("mean ", 6):
            table.add_column(heading, justify="right", width=width)
    for arm, rate in BANNERS.items():
        cells: list[RenderableType] = [arm, f"{rate:.0%} "]
        for policy, colour in zip(POLICIES, ("green", "blue"), strict=True):
            row = frame.status[policy]["arms"][arm]
            pulls, conversions = row["pulls"], row["reward_sum"]
            share = pulls / max(frame.total(policy, "pulls"), 1)
            mean = f"{conversions / pulls:.1%} " if pulls else "- "
            cells += _bar(share, 9, colour), f"{pulls:,}", f"{conversions:,.0f}", mean
        table.add_row(*cells)
    return table


def _earnings(frame: Frame) -> str:
    ucb, even = (frame.total(policy, "reward_sum") for policy in POLICIES)
    gain = f": {ucb / even - 1:+.0%}" if even else ""
    return f"From the same visitors, ucb has {ucb:,} conversions and the even split {even:,}{gain}"


def _films(visitors: Visitors) -> Table:
    table = _table()
    table.add_column("lately shown to", width=18)
    for genre in GENRES:
        table.add_column(genre, width=14)
    for favourite in GENRES:
        shown = visitors.shown_to_fans_of(favourite)
        cells = []
        for genre in GENRES:
            share = shown[genre] / max(shown.total(), 1)
            bar = _bar(share, 9, "green" if genre == favourite else "blue")
            cells.append(Text.assemble(f"{share:4.0%} ", bar))
        table.add_row(f"{favourite} fans", *cells)
    return table


def _offers(visitors: Visitors) -> Table:
    table = _table()
    table.show_header = False
    table.add_column(width=18)
    for device, suited in SUITED.items():
        shown = [offer for own, offer in visitors.offers if own == device]
        cells = []
        for offer in SUITED.values():
            share = shown.count(offer) / max(len(shown), 1)
            bar = _bar(share, 9, "green" if offer == suited else "blue")
            cells.append(Text.assemble(f"{offer} {share:4.0%} ", bar, "  "))
        table.add_row(f"{device} users", *cells)
    return table


def _click_rate(viewings: Collection[Viewing]) -> str:
    return f"{sum(viewing.clicked for viewing in viewings) / max(len(viewings), 1):.0%}"


def _model(frame: Frame) -> str:
    films, before = frame.status[FILMS], _click_rate(frame.visitors.before_model)
    if not films["model"]:
        return f"No model yet, and {before} click. The log has {films['outcomes']:,} outcomes."
    now = _click_rate(frame.visitors.recent)
    return (
        f"Retrained model {films['model']} is serving: {now} click now, {before} before any model"
    )


def _monitoring(frame: Frame) -> str:
    if frame.requests_a_second is None or frame.latency is None:
        return "Prometheus: waiting for its first scrapes"
    rate, milliseconds = frame.requests_a_second, 1000 * frame.latency
    return f"Prometheus: {rate:,.0f} requests a second, median latency {milliseconds:.0f} ms"
