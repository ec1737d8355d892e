import tomllib
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer

from upperhand.cli.shared import (
    ConfigOption,
    ExperimentArgument,
    JsonOption,
    load_clients,
    out,
    pass_config_on,
    print_json,
    printable,
)
from upperhand.runtime.errors import BadInput

if TYPE_CHECKING:
    from upperhand.admin.service import Service

T = TypeVar("T")

experiments = typer.Typer(
    help="Start, change and conclude experiments, with no restart.",
    no_args_is_help=True,
    callback=pass_config_on,
)


@experiments.command("list")
def list_(
    state: Annotated[
        Literal["running", "concluded", "archived"] | None,
        typer.Option(help="Only those in this state."),
    ] = None,
    prefix: Annotated[str, typer.Option(help="Only those whose names start with this.")] = "",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the experiments, with their states and winners."""
    import asyncio
    import sys

    from upperhand.admin.experiments import page_of_experiments
    from upperhand.control.follower import read_control

    control = asyncio.run(read_control(load_clients(config)))
    page = page_of_experiments(control, state, prefix, limit=sys.maxsize)
    if as_json:
        print_json(page)
        return
    rows = [(printable(r["name"]), r["state"], r["winner"] or "") for r in page["experiments"]]
    width = max([4, *(len(name) for name, _, _ in rows)])
    for name, own, winner in [("name", "state", "winner"), *rows] if rows else []:
        print(f"{name:<{width}}  {own:<9}  {printable(winner)}".rstrip())
    if not rows:
        out.print("No experiments.")


@experiments.command("set")
def set_(
    experiment: ExperimentArgument,
    values: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="KEY=VALUE...",
            help="As in the TOML file; text needs no quotes. KEY= unsets a key.",
        ),
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Create an experiment, or change some of its settings."""
    from upperhand.admin.experiments import set_experiment

    settings = parse_assignments(values or [])
    is_new = _run(config, experiment, lambda service: set_experiment(service, experiment, settings))
    print(printable(f"{'Created' if is_new else 'Set'} {experiment}."))


@experiments.command()
def conclude(
    experiment: ExperimentArgument,
    arm: Annotated[str | None, typer.Option(help="The winner. Default: the leader.")] = None,
    config: ConfigOption = None,
) -> None:
    """Answer every request with one arm from now on."""
    from upperhand.admin import experiments as admin

    winner = _run(config, experiment, lambda service: admin.conclude(service, experiment, arm))
    print(printable(f"Concluded {experiment}. The winner is {winner}."))


@experiments.command()
def reopen(experiment: ExperimentArgument, config: ConfigOption = None) -> None:
    """Let a concluded or archived experiment run again."""
    from upperhand.admin import experiments as admin

    _run(config, experiment, lambda service: admin.reopen(service, experiment))
    print(printable(f"Reopened {experiment}."))


@experiments.command()
def archive(experiment: ExperimentArgument, config: ConfigOption = None) -> None:
    """Keep the winner and the final totals, and free the rest."""
    from upperhand.admin import experiments as admin

    winner = _run(config, experiment, lambda service: admin.archive(service, experiment))
    verdict = f"The winner is {winner}." if winner else "It has no winner."
    print(printable(f"Archived {experiment}. {verdict}"))


def parse_assignments(assignments: list[str]) -> dict[str, Any]:
    """A key with dots, such as `metrics.refund.better`, makes nested tables."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not (key and equals) or assignment.encode(errors="replace").decode() != assignment:
            raise BadInput(f"expected KEY=VALUE in UTF-8, and got {assignment!r}")
        *tables, last = key.strip().split(".")
        table = values
        for name in tables:
            if not isinstance(table := table.setdefault(name, {}), dict):
                raise BadInput(f"{name} is given both a value and keys of its own")
        table[last] = _value_of(key, text)
    return values


def _value_of(key: str, text: str) -> object:
    """A shell takes the quotes out of `arms=["a","b"]`, so a list may do without them."""
    if key == "arms" and text and not text.startswith("["):
        return [name.strip() for name in text.split(",")]
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError) as error:
        if text.startswith(("[", "{")) and not {"{", '"', "'"}.isdisjoint(text):
            raise BadInput(f"{key} is not valid TOML: {error}") from None
        if text.startswith("[") and text.endswith("]"):
            return [name.strip() for name in text[1:-1].split(",")]
        return text or None


def _run(config: Path | None, experiment: str, act: Callable[["Service"], Awaitable[T]]) -> T:
    import asyncio

    from upperhand.admin.service import connect

    async def run() -> T:
        async with connect(load_clients(config), experiment) as service:
            return await act(service)

    return asyncio.run(run())
