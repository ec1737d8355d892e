"""Options and output that the commands have in common."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

if TYPE_CHECKING:
    from upperhand.streaming.clients import KafkaClients

ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="FILE",
        help="The TOML file. Default: $UPPERHAND_CONFIG, else ./upperhand.toml.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
MapOption = Annotated[
    list[str] | None,
    typer.Option("--map", metavar="FIELD=COLUMN", help="The file's column for a field."),
]
ExperimentArgument = Annotated[str, typer.Argument(metavar="EXPERIMENT", show_default=False)]

# Markup is off so that an arm named "[red]" stays text.
out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def pass_config_on(context: typer.Context, config: ConfigOption = None) -> None:
    """Lets --config stand before a subcommand, as well as after it."""
    if config and context.invoked_subcommand:
        context.default_map = {context.invoked_subcommand: {"config": config}}


def load_clients(config: Path | None) -> "KafkaClients":
    """Its imports wait until now, so that `--help` is quick."""
    from upperhand.config import load_config
    from upperhand.streaming.clients import KafkaClients

    return KafkaClients(load_config(config))


def printable(text: str) -> str:
    """Users' text, with the characters that would drive a terminal spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))
