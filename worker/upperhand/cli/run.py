from typing import Annotated, Literal

import typer

from upperhand.cli.shared import ConfigOption


def run(
    role: Annotated[
        Literal["selector", "trainer"] | None, typer.Option(help="Default: both.")
    ] = None,
    config: ConfigOption = None,
    attached: Annotated[bool, typer.Option("--attached", hidden=True)] = False,
    supervised: Annotated[bool, typer.Option("--supervised", hidden=True)] = False,
) -> None:
    """Run the service in the foreground."""
    from upperhand.config import load_config
    from upperhand.service.process import run_service

    run_service(load_config(config), config, role, attached, supervised)
