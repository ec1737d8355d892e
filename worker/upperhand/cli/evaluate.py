"""`upperhand evaluate`"""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from upperhand.cli.period import SinceOption, UntilOption, parse_period
from upperhand.cli.shared import (
    ConfigOption,
    JsonOption,
    MapOption,
    load_clients,
    out,
    print_json,
    printable,
)
from upperhand.runtime.errors import BadInput

if TYPE_CHECKING:
    from upperhand.evaluation.evaluate import Evaluation


def evaluate(
    source: Annotated[str, typer.Argument(metavar="EXPERIMENT|FILE", show_default=False)],
    target: Annotated[
        str,
        typer.Option(
            metavar="even|ARM|slate:A,B|model",
            help="The policy to value. Write arm:even for an arm that is named even.",
        ),
    ] = "even",
    pairs: MapOption = None,
    experiment: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For a file: whose model and unit rewards to use."),
    ] = None,
    max_weight: Annotated[
        float | None, typer.Option(metavar="N", min=1, max=1e15, help="Cap the weights at N.")
    ] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Estimate what another policy would have earned on a log."""
    import asyncio
    from dataclasses import asdict

    from upperhand.files import parse_mapping
    from upperhand.reports.evaluate import Question, evaluate_experiment, evaluate_file

    question = Question(target, max_weight, *parse_period(since, until))
    if pairs or experiment or _is_file(source, config):
        owner = (load_clients(config), experiment) if experiment else None
        found = evaluate_file(Path(source), parse_mapping(pairs), question, owner)
    else:
        found = asyncio.run(evaluate_experiment(load_clients(config), source, question))
    if as_json:
        remarks = {"per": found.per, "left_out": found.left_out, "notes": found.notes}
        print_json({"target": target, **asdict(found.estimates), **remarks})
    else:
        _print(target, found)


def _is_file(source: str, config: Path | None) -> bool:
    """A name that the configuration lists is an experiment, whatever files lie about."""
    from upperhand.config import load_config

    with suppress(BadInput):  # a file needs no configuration
        if source in load_config(config).experiments:
            return False
    with suppress(OSError):  # too long for a file's name
        return any(mark in source for mark in "/.*") or Path(source).exists()
    return False


def _print(target: str, found: "Evaluation") -> None:
    from rich.table import Table

    estimates = found.estimates
    out.print(f"Reward per {found.per} under {printable(target)}", style="bold")
    table = Table("estimator", "value", "95% interval", box=None, pad_edge=False)
    for name, estimate in (
        ("IPS", estimates.ips),
        ("self-normalised IPS", estimates.snips),
        ("doubly robust", estimates.dr),
    ):
        table.add_row(name, f"{estimate.value:.4g}", f"{estimate.low:.4g} to {estimate.high:.4g}")
    out.print(table)
    out.print(f"\nThe logged policy earned {estimates.logged_mean:.4g}.")
    out.print(
        f"Effective sample size: {estimates.effective_sample_size:,.0f} "
        f"of {estimates.pulls:,} {found.per}s."
    )
    if estimates.capped_weights:
        out.print(
            f"Weights capped at {estimates.weight_cap:,.0f}: {estimates.capped_weights:,}, the "
            f"largest from {estimates.largest_weight:,.0f}. Capping biases the estimates."
        )
    for reason, count in found.left_out.items():
        out.print(f"Left out: {count:,} pulls ({reason}).")
    for note in found.notes:
        out.print(printable(note))
