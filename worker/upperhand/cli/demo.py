from typing import Annotated

import typer

from upperhand.cli.shared import ConfigOption, out


def demo(
    seconds: Annotated[int, typer.Option(min=1, max=3600, help="How long visitors come.")] = 40,
    stay: Annotated[
        bool, typer.Option("--stay", help="Keep the console and its visitors going until Ctrl-C.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Watch the service learn, on local servers of its own. It reads no configuration."""
    from upperhand.demo.show import run_demo

    run_demo(seconds, stay, out)
