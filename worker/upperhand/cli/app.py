"""The `upperhand` command. Commands import what they need when they run, to keep start-up short."""

import io
import sys
from typing import Annotated

import typer

from upperhand.cli.arms import arms
from upperhand.cli.demo import demo
from upperhand.cli.dev import dev
from upperhand.cli.doctor import doctor
from upperhand.cli.evaluate import evaluate
from upperhand.cli.experiments import experiments
from upperhand.cli.explain import explain
from upperhand.cli.export import export
from upperhand.cli.fit import fit
from upperhand.cli.forget import forget
from upperhand.cli.import_ import import_
from upperhand.cli.models import models
from upperhand.cli.rebuild import rebuild
from upperhand.cli.recommend import recommend
from upperhand.cli.report import report
from upperhand.cli.run import run
from upperhand.cli.shared import printable
from upperhand.cli.simulate import simulate
from upperhand.cli.status import status
from upperhand.runtime.errors import UpperhandError

app = typer.Typer(
    help="Chooses which item to show, and learns from what happens.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"upperhand {version('upperhand')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


app.command()(run)
app.command()(dev)
app.command()(demo)
app.command()(doctor)
app.command()(status)
app.add_typer(experiments, name="experiments")
app.add_typer(arms, name="arms")
app.command()(simulate)
app.command()(fit)
app.command()(recommend)
app.command("import")(import_)
app.command()(export)
app.command()(report)
app.command()(evaluate)
app.command()(explain)
app.command()(forget)
app.command()(rebuild)
app.add_typer(models, name="models")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every locale has every character
    try:
        app(prog_name="upperhand")
    except UpperhandError as error:
        print(f"upperhand: {printable(str(error))}{error.advice}", file=sys.stderr)
        sys.exit(error.exit_status)
