"""`upperhand models`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from upperhand.cli.recommend import WithRatedOption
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
from upperhand.runtime.errors import BadInput, UpperhandError

if TYPE_CHECKING:
    from upperhand.control.model_history import ModelHistory

models = typer.Typer(
    help="Manage the factorization.",
    no_args_is_help=True,
    rich_markup_mode=None,
    callback=pass_config_on,
)


@models.command("list")
def list_models(
    experiment: ExperimentArgument, config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Show the versions kept, the one that serves, and the last training run."""
    import asyncio

    from upperhand.admin.models import history_of

    _show(experiment, asyncio.run(history_of(load_clients(config), experiment)), as_json)


@models.command()
def retrain(
    experiment: ExperimentArgument,
    wait: Annotated[bool, typer.Option("--wait", help="Return when the run has ended.")] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Ask the trainer to train now."""
    import asyncio

    from upperhand.admin.models import retrain

    history = asyncio.run(retrain(load_clients(config), experiment, wait))
    _show(experiment, history, as_json)
    if wait and history.run and history.run.findings.result == "failed":
        raise UpperhandError(f"training failed: {history.run.findings.reason}")


@models.command()
def rollback(
    experiment: ExperimentArgument,
    to: Annotated[
        int | None,
        typer.Option(min=0, metavar="VERSION", help="Default: the one before. 0 serves no model."),
    ] = None,
    lift: Annotated[bool, typer.Option("--lift", help="End the rollback.")] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Serve an earlier version, until the rollback is lifted."""
    import asyncio

    from upperhand.admin.models import lift_rollback, roll_back

    if lift and to is not None:
        raise BadInput("give --to or --lift, not both")
    clients = load_clients(config)
    change = lift_rollback(clients, experiment) if lift else roll_back(clients, experiment, to)
    _show(experiment, asyncio.run(change), as_json)


@models.command()
def export(
    experiment: ExperimentArgument,
    file: Annotated[Path, typer.Argument(metavar="FILE", show_default=False)],
    with_rated: WithRatedOption = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the model that serves to a file, for `recommend` and for Python programs."""
    import asyncio

    from upperhand.reports.ranking import export_model

    version = asyncio.run(export_model(load_clients(config), experiment, file, with_rated))
    if as_json:
        print_json({"model": version})
    else:
        out.print(f"Wrote version {version} of the model to {printable(str(file))}")


@models.command()
def forget(
    file: Annotated[Path, typer.Argument(metavar="FILE", show_default=False)],
    users: Annotated[list[str], typer.Argument(metavar="USER...", show_default=False)],
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Erase users from a model file. `upperhand forget` erases them from the service."""
    from upperhand.messages import check_name
    from upperhand.ranking.recommender import load_model

    for user in users:
        check_name(user, "a user")
    model = load_model(file)
    found = sum(model.knows(user) for user in set(users))
    model.without_users(users).save(file, with_rated=model.has_rated)
    if as_json:
        print_json({"erased": found})
    else:
        out.print(f"The model had the tastes of {found:,} of these users, and now has none.")


def _report(experiment: str, history: "ModelHistory") -> dict[str, Any]:
    import msgspec

    from upperhand.messages import to_time

    run = history.run
    report: dict[str, Any] = msgspec.to_builtins(
        {
            "experiment": experiment,
            "serving": history.serving,
            "rolled_back": history.rollback is not None,
            "retrain_requested": history.retrain_is_wanted,
            "versions": [
                {
                    "version": number,
                    "serving": number == history.serving,
                    "time": to_time(version.time),
                    "rows": version.rows,
                    "score": version.score,
                    "baseline_score": version.baseline_score,
                }
                for number, version in sorted(history.versions.items())
            ],
            "last_run": run
            and {"time": to_time(run.time), "seconds": run.seconds}
            | msgspec.structs.asdict(run.findings),
        }
    )
    return report


def _show(experiment: str, history: "ModelHistory", as_json: bool) -> None:
    from rich.table import Table

    report = _report(experiment, history)
    if as_json:
        print_json(report)
        return
    table = Table("version", "trained (UTC)", "rows", "loss", "baseline's loss", "", box=None)
    for version in report["versions"]:
        table.add_row(
            str(version["version"]),
            _minute(version["time"]),
            f"{version['rows']:,}",
            f"{version['score']:.5g}",
            f"{version['baseline_score']:.5g}",
            "serving" if version["serving"] else "",
        )
    if table.rows:
        out.print(table)
    lines = [] if history.serving else ["No model serves, so selections are not personalised."]
    if run := report["last_run"]:
        result = {"served": "passed", "not_better": "not better"}.get(run["result"], run["result"])
        lines.append(f"Last run, {_minute(run['time'])}: {result}; {run['reason']}.")
    if history.rollback:
        lines.append("Rolled back: no new version serves until `upperhand models rollback --lift`.")
    if history.retrain_is_wanted:
        lines.append("Retraining is requested; it needs a running trainer.")
    for line in lines:
        out.print(printable(line), soft_wrap=True)


def _minute(time: str) -> str:
    return time[:16].replace("T", " ")
