"""`upperhand report`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from upperhand.cli.period import SinceOption, UntilOption, parse_period
from upperhand.cli.shared import (
    ConfigOption,
    ExperimentArgument,
    JsonOption,
    err,
    load_clients,
    out,
    print_json,
    printable,
)

if TYPE_CHECKING:
    from upperhand.reports.report import Report

ARMS_SHOWN = 20
SPARK_WIDTH = 20
BARS = "▁▂▃▄▅▆▇█"


def report(
    experiment: ExperimentArgument,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a self-contained page with charts.")
    ] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show what an experiment earned: its funnel, its arms and its lift over the holdout."""
    import asyncio

    from upperhand.reports.report import make_report

    made = asyncio.run(make_report(load_clients(config), experiment, *parse_period(since, until)))
    if html:
        from upperhand.files.writer import replacing
        from upperhand.reports.report_page import render_page

        with replacing(html) as draft:
            draft.write_text(render_page(made), encoding="utf-8")
        err.print(f"Wrote {printable(str(html))}")
    if as_json:
        print_json(made.as_json())
    else:
        _print(made)


def _print(made: "Report") -> None:
    from rich.table import Table

    from upperhand.evaluation import wording

    figures = made.figures
    out.print(f"{printable(made.experiment)}: {wording.verdict(figures.lift)}", style="bold")
    out.print(*wording.lift_details(figures.lift, made.holdout, made.clicks), sep="\n")
    out.print("\n" + " > ".join(f"{count:,} {step}" for step, count in made.funnel.items()))
    out.print(made.funnel_note + "\n", style="dim")

    table, gaps = (Table("arm", box=None, pad_edge=False) for _ in range(2))
    for heading in "gap to the leader", "chance of being best":
        gaps.add_column(heading, justify="right", no_wrap=True)
    imported = ["imported", "mean"] if figures.imported else []
    for heading in "pulls", "share", "mean", *imported:
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("share over time", no_wrap=True)
    for name, arm in list(figures.arms.items())[:ARMS_SHOWN]:
        past = [f"{arm.imported_pulls:,}", wording.reward_text(arm.imported_mean, made.arm_clicks)]
        timeline = figures.timeline
        table.add_row(
            printable(name),
            f"{arm.pulls:,}",
            f"{arm.pulls / figures.live:.1%}" if figures.live else "-",
            wording.reward_text(arm.mean, made.arm_clicks),
            *past[: len(imported)],
            _spark(timeline.arms[name].pulls, timeline.total.pulls) if timeline else "",
        )
        gaps.add_row(printable(name), *wording.comparison_cells(arm.compared, made.clicks))
    out.print(table)
    if len(figures.arms) > ARMS_SHOWN:
        out.print(f"and {len(figures.arms) - ARMS_SHOWN:,} more arms, which --json lists")
    if figures.live:
        out.print("", gaps, sep="\n")
        out.print(wording.comparison_note(made.clicks), style="dim")
    for heavy in figures.heavy_users:
        out.print(printable(wording.heavy_user_text(heavy)))
    out.print("", *wording.model_details(figures.model, made.clicks), sep="\n")


def _spark(pulls: list[int], totals: list[int]) -> str:
    bars = BARS if out.encoding.startswith("utf") else "_.-=+*#@"
    step = -(-len(pulls) // SPARK_WIDTH)
    parts = [(sum(pulls[at:][:step]), sum(totals[at:][:step])) for at in range(0, len(pulls), step)]
    return "".join(bars[round(7 * part / whole)] if part else " " for part, whole in parts)
