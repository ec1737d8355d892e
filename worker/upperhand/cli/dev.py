"""`upperhand dev`"""

from upperhand.cli.shared import ConfigOption, printable


def dev(config: ConfigOption = None) -> None:
    """Run the service on a local Kafka and Redis, and write a starter file if there is none."""
    from upperhand.service.dev import run_dev

    run_dev(config, lambda text: print(*map(printable, text.split("\n")), sep="\n", flush=True))
