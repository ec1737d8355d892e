"""`upperhand recommend`"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from upperhand.cli.shared import ConfigOption, JsonOption, load_clients, out, print_json, printable
from upperhand.runtime.errors import BadInput

if TYPE_CHECKING:
    from upperhand.ranking.recommender import Recommender

WithRatedOption = Annotated[
    bool,
    typer.Option(
        "--with-rated", help="Keep in the file what each user has rated, for --exclude-rated."
    ),
]


def recommend(
    source: Annotated[str, typer.Argument(metavar="EXPERIMENT|MODEL_FILE", show_default=False)],
    user: Annotated[str, typer.Argument(metavar="USER", show_default=False)],
    count: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Default: 10, or every --arm.")
    ] = None,
    arms: Annotated[
        list[str] | None, typer.Option("--arm", metavar="ARM", help="Rank only these arms.")
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="ARM", help="Leave these arms out.")
    ] = None,
    exclude_rated: Annotated[
        bool,
        typer.Option("--exclude-rated", help="Leave out what the user rated, clicked or bought."),
    ] = False,
    context: Annotated[
        str | None, typer.Option(metavar="JSON", help="""The visit, as in '{"device": "phone"}'.""")
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Print a user's best arms by expected reward. It explores nothing and records nothing."""
    import msgspec
    from rich.table import Column, Table

    from upperhand.messages import Context, check_name

    for name, what in [(user, "a user"), *((arm, "an arm") for arm in arms or ())]:
        check_name(name, what)
    try:
        visit = msgspec.json.decode(context or "{}", type=Context)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"--context takes a flat JSON object: {error}") from None
    ranking = _recommender(source, user if exclude_rated else None, config).ranking(
        user, count, arms=arms, exclude=exclude or (), exclude_rated=exclude_rated, context=visit
    )
    if as_json:
        print_json(msgspec.to_builtins(ranking))
        return
    table = Table(Column("arm", overflow="fold"), Column("score", justify="right"), box=None)
    for scored in ranking.arms:
        table.add_row(printable(scored.arm), f"{scored.score:.4g}")
    out.print(table if ranking.arms else "No arm is left to recommend.")
    if ranking.arms and not (ranking.known_user or visit):
        out.print("No model knows this user, so the scores are those of an average user.")


def _recommender(source: str, rated_by: str | None, config: Path | None) -> "Recommender":
    from upperhand.ranking.recommender import load_model

    if os.path.isfile(source):  # noqa: PTH113 (Path raises for a name that is too long)
        return load_model(source)

    import asyncio

    from upperhand.reports.ranking import read_recommender

    try:
        return asyncio.run(read_recommender(load_clients(config), source, rated_by))
    except BadInput as error:
        raise BadInput(
            f"there is no model file {source!r}, and as an experiment: {error}"
        ) from None
