"""`upperhand export`"""

from pathlib import Path
from typing import Annotated

import typer

from upperhand.cli.period import SinceOption, UntilOption, parse_period
from upperhand.cli.shared import (
    ConfigOption,
    ExperimentArgument,
    JsonOption,
    load_clients,
    out,
    print_json,
    printable,
)


def export(
    experiment: ExperimentArgument,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Ends in .parquet, .csv, .csv.gz or .csv.zst.")
    ],
    since: SinceOption = None,
    until: UntilOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Write an experiment's log to a file, each outcome once."""
    import asyncio

    from upperhand.history.export import export_log

    period = parse_period(since, until)
    count = asyncio.run(export_log(load_clients(config), experiment, file, *period))
    if as_json:
        print_json({"outcomes": count})
    else:
        out.print(f"Wrote {count:,} outcomes to {printable(str(file))}")
