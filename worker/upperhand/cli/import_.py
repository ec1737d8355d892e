"""`upperhand import`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from upperhand.cli.progress import steps
from upperhand.cli.shared import (
    ConfigOption,
    ExperimentArgument,
    JsonOption,
    MapOption,
    load_clients,
    out,
    print_json,
    printable,
)

if TYPE_CHECKING:
    from upperhand.history.importing import Imported


def import_(
    experiment: ExperimentArgument,
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="CSV, JSON Lines or Parquet, or a folder of parts."),
    ],
    pairs: MapOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Add history to an experiment's log and statistics, each row once."""
    import asyncio
    from dataclasses import asdict

    from rich.progress import Progress, TextColumn

    from upperhand.files import parse_mapping
    from upperhand.history.importing import import_file

    columns = *Progress.get_default_columns(), TextColumn("{task.completed:,} rows")
    with steps(*columns) as step:
        mapping = parse_mapping(pairs)
        result = asyncio.run(import_file(load_clients(config), experiment, file, mapping, step))
    if as_json:
        print_json(asdict(result))
    else:
        _print(experiment, result)


def _print(experiment: str, result: "Imported") -> None:
    out.print(f"Added {result.added:,} of {result.rows:,} rows to {printable(experiment)}.")
    if result.repeats:
        out.print(f"{result.repeats:,} were in the log already.")
    if result.excluded:
        out.print(f"{result.excluded:,} are from a period that `rebuild --exclude` left out.")
    out.print(f"Fields read: {printable(', '.join(result.fields))}.")
    for note in result.notes:
        out.print(printable(note))
    if result.erased:
        out.print(f"{result.erased:,} rows of erased users were added with no user.")
    if arms := result.arms_out_of_play:
        names = ", ".join(map(printable, arms[:5])) + ", ..." * (len(arms) > 5)
        out.print(f"{len(arms):,} arms are not in play until they are added: {names}")
