from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from upperhand.cli.shared import (
    ConfigOption,
    ExperimentArgument,
    JsonOption,
    MapOption,
    load_clients,
    pass_config_on,
    print_json,
    printable,
)

if TYPE_CHECKING:
    from upperhand.admin.arms import ArmChange

arms = typer.Typer(
    help="Change the arms of the running service.", no_args_is_help=True, callback=pass_config_on
)

ArmArgument = Annotated[str, typer.Argument(metavar="ARM", show_default=False)]


@arms.command()
def add(experiment: ExperimentArgument, arm: ArmArgument, config: ConfigOption = None) -> None:
    """Put a new arm in play."""
    _change(config, experiment, arm, "add")


@arms.command()
def pause(experiment: ExperimentArgument, arm: ArmArgument, config: ConfigOption = None) -> None:
    """Stop selecting an arm. It keeps its statistics."""
    _change(config, experiment, arm, "pause")


@arms.command()
def resume(experiment: ExperimentArgument, arm: ArmArgument, config: ConfigOption = None) -> None:
    """Put a paused arm back in play."""
    _change(config, experiment, arm, "resume")


@arms.command()
def remove(experiment: ExperimentArgument, arm: ArmArgument, config: ConfigOption = None) -> None:
    """Take an arm out, and free its place. Its statistics go once its decisions have closed."""
    _change(config, experiment, arm, "remove")


@arms.command("import")
def import_(
    experiment: ExperimentArgument,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A column of arms, and one for each feature.")
    ],
    pairs: MapOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Add the arms of a file, and set their features."""
    import asyncio
    from dataclasses import asdict

    from upperhand.admin.arm_import import import_arms
    from upperhand.files import parse_mapping

    found = asyncio.run(import_arms(load_clients(config), experiment, file, parse_mapping(pairs)))
    if as_json:
        print_json(asdict(found))
        return
    print(f"Read {found.arms:,} arms: {found.added:,} are new, and {found.changed:,} changed.")
    print(printable(f"Features: {', '.join(found.features) or 'none'}."))


def _change(path: Path | None, experiment: str, arm: str, change: "ArmChange") -> None:
    import asyncio

    from upperhand.admin.arms import DONE, change_arm
    from upperhand.config import load_config
    from upperhand.streaming.clients import KafkaClients

    in_play = asyncio.run(change_arm(KafkaClients(load_config(path)), experiment, arm, change))
    done = DONE[change].capitalize()
    print(printable(f"{done} {arm}. Arms in play in {experiment}: {in_play:,}."))
