"""`upperhand fit`: train on a file, and save the model or score it on another."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from upperhand.cli.recommend import WithRatedOption
from upperhand.cli.shared import ConfigOption, JsonOption, MapOption, out, print_json, printable
from upperhand.runtime.errors import BadInput


def fit(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A file or folder of user, arm and reward.")
    ],
    test: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Rows to score the model on.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a model file, for `recommend`.")
    ] = None,
    with_rated: WithRatedOption = False,
    method: Annotated[
        str, typer.Option(metavar="M", help="anchored, unanchored, damf, ips or naive.")
    ] = "anchored",
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Of the random numbers.")] = 0,
    mapping: MapOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Train a model on a file of ratings or clicks, and score or save it, with no servers."""
    from upperhand.files import parse_mapping
    from upperhand.history.fitting import fit_files
    from upperhand.ranking.model_file import check_replaceable

    if save:
        check_replaceable(save)
    elif with_rated:
        raise BadInput("--with-rated needs --save FILE")
    elif not test:
        raise BadInput("give --save FILE to keep the model, --test FILE to score it, or both")
    report = fit_files(file, test, parse_mapping(mapping), method, seed, save, with_rated)
    if as_json:
        print_json(asdict(report))
        return
    out.print(
        f"Trained {report.method} on {report.rows:,} rows of {report.users:,} users and "
        f"{report.arms:,} arms in {report.training_seconds:.1f} s."
    )
    if test:
        scores = f"MSE {report.mse:.4g}, nDCG@5 {report.ndcg_at_5:.4f}"
        out.print(f"On {report.test_rows:,} test rows: {scores}.")
    if report.unknown_test_rows:
        out.print(f"Test rows with a user or arm that it never saw: {report.unknown_test_rows:,}.")
    for rows, left_out in ("rows", report.left_out), ("test rows", report.test_left_out):
        for reason, count in left_out.items():
            out.print(f"Left out: {count:,} {rows} ({reason}).")
    for note in report.notes:
        out.print(printable(note))
    if save:
        out.print(f"Wrote the model to {printable(str(save))}")
