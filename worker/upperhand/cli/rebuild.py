"""`upperhand rebuild`"""

from typing import Annotated

import typer

from upperhand.cli.period import parse_time
from upperhand.cli.progress import steps
from upperhand.cli.shared import ConfigOption, JsonOption, out, print_json
from upperhand.runtime.errors import BadInput


def rebuild(
    exclude: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FROM..TO",
            help="Leave this period's decisions out of the statistics and the log, from now on: "
            "2024-01-31T09:30..2024-01-31T11:00 (UTC), or 5h..2h for ago.",
        ),
    ] = None,
    readmit: Annotated[
        bool, typer.Option("--readmit", help="Count again the periods that were left out before.")
    ] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Restore Redis from Kafka. The service keeps running, and no count is lowered unasked."""
    periods = [_period(text) for text in exclude or []]

    import asyncio
    from dataclasses import asdict

    from rich.progress import SpinnerColumn, TimeElapsedColumn

    from upperhand.admin import rebuild as rebuilding
    from upperhand.config import load_config
    from upperhand.messages import to_time
    from upperhand.streaming.clients import KafkaClients

    columns = SpinnerColumn(), "{task.description}", "{task.completed:,} read", TimeElapsedColumn()
    with steps(*columns, announce=True) as step:
        clients = KafkaClients(load_config(config))
        result = asyncio.run(rebuilding.rebuild(clients, periods, readmit, step))
    excluded = [[to_time(time).isoformat() for time in period] for period in result.excluded]
    if as_json:
        print_json(asdict(result) | {"excluded": excluded})
        return
    out.print(
        f"Restored {result.outcomes:,} outcomes, {result.open:,} open decisions and "
        f"{result.models:,} models."
    )
    for start, end in excluded:
        out.print(f"Left out: {start} to {end}.")
    for topic in result.cut_short:
        out.print(f"{topic} does not reach back far enough; some recent input may be missing.")


def _period(text: str) -> tuple[int, int]:
    from upperhand.runtime.clock import milliseconds

    first, dots, last = text.partition("..")
    if not (first and dots and last):
        raise BadInput(f"--exclude takes FROM..TO, such as 5h..2h, and not {text!r}")
    # What has not happened yet cannot be judged, and the service would count it all the same.
    start, end = parse_time(first.strip()), min(parse_time(last.strip()), milliseconds())
    if start >= end:
        raise BadInput(f"--exclude {text}: FROM must be before TO, and in the past")
    return start, end
