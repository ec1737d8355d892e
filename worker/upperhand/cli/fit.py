"""`upperhand fit`: train on a file and score on another."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from upperhand.cli.shared import ConfigOption, JsonOption, MapOption, out, print_json, printable


def fit(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A file or folder of user, arm and reward.")
    ],
    test: Annotated[Path, typer.Option(metavar="FILE", help="Rows to score the model on.")],
    method: Annotated[
        str, typer.Option(metavar="M", help="anchored, unanchored, damf, ips or naive.")
    ] = "anchored",
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Of the random numbers.")] = 0,
    mapping: MapOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Train a model on a file of ratings or clicks and score it, with no servers."""
    from upperhand.files import parse_mapping
    from upperhand.history.fitting import fit_files

    report = fit_files(file, test, parse_mapping(mapping), method, seed)
    if as_json:
        print_json(asdict(report))
        return
    out.print(
        f"Trained {report.method} on {report.rows:,} rows of {report.users:,} users and "
        f"{report.arms:,} arms in {report.training_seconds:.1f} s.\n"
        f"On {report.test_rows:,} test rows: MSE {report.mse:.4g}, nDCG@5 {report.ndcg_at_5:.4f}."
    )
    if report.unknown_test_rows:
        out.print(f"Test rows with a user or arm that it never saw: {report.unknown_test_rows:,}.")
    for rows, left_out in ("rows", report.left_out), ("test rows", report.test_left_out):
        for reason, count in left_out.items():
            out.print(f"Left out: {count:,} {rows} ({reason}).")
    for note in report.notes:
        out.print(printable(note))
