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


def report(
    experiment: ExperimentArgument,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a self-contained page with charts.")
    ] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    whole: Annotated[
        bool, typer.Option("--whole", help="Never sample a long log, whatever memory it takes.")
    ] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Say which arm leads and how surely, and show the traffic and the lift over the holdout."""
    import asyncio

    from upperhand.reports.report import make_report

    period = parse_period(since, until)
    made = asyncio.run(make_report(load_clients(config), experiment, *period, may_sample=not whole))
    if html:
        from upperhand.files.writer import replacing
        from upperhand.reports.pages import render

        with replacing(html) as draft:
            draft.write_text(render("report.html", report=made), encoding="utf-8")
        err.print(f"Wrote {printable(str(html))}")
    if as_json:
        print_json(made.as_json())
    else:
        _print(made)


def _print(made: "Report") -> None:
    from upperhand.cli.sections import print_section

    out.print(printable(made.experiment), style="bold")
    out.print(f"This report was made on {made.made:%Y-%m-%d at %H:%M} UTC.", style="dim", end=" ")
    out.print(printable(made.scope), style="dim", soft_wrap=True)
    for section in made.sections:
        print_section(section)
