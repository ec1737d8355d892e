from typing import Annotated, Any

import typer

from upperhand.cli.shared import ConfigOption, JsonOption, err, out, print_json, printable

_ARMS_SHOWN = 40


def status(
    experiment: Annotated[str | None, typer.Argument(metavar="[EXPERIMENT]")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show each arm's counts, mean and probability of being best."""
    import asyncio

    from upperhand.config import load_config
    from upperhand.reports.status import read_status
    from upperhand.store.connection import Store

    settings = load_config(config)

    async def read() -> dict[str, Any]:
        async with Store(settings) as store:
            return await read_status(settings, store, experiment)

    found = asyncio.run(read())
    if not found["ledger"]:
        err.print(
            f"Redis holds nothing for the prefix {settings.prefix}. "
            "If the service has run before, use `upperhand rebuild`."
        )
    if as_json:
        print_json(found)
    else:
        shown = {
            name: figures
            for name, figures in found["experiments"].items()
            if experiment or figures["state"] != "archived"
        }
        for name, figures in shown.items():
            _print(name, figures)
        if archived := len(found["experiments"]) - len(shown):
            out.print(f"Archived experiments: {archived:,}. Name one to see it.")


def _print(name: str, figures: dict[str, Any]) -> None:
    from rich.table import Table

    out.print(printable(name), style="bold", end="")
    if figures["state"] != "running":
        winner = f", winner {printable(figures['winner'])}" if figures["winner"] else ""
        out.print(f" ({figures['state']}{winner})", end="")
    out.print(
        f": {figures['open']:,} open, {figures['outcomes']:,} outcomes, "
        f"{figures['unmatched']:,} unmatched, model {figures['model'] or 'none'}"
    )
    if len(bias := figures.get("position_bias", ())) > 1:
        out.print(
            "position bias", ", ".join(f"{factor:.2f}".removesuffix(".00") for factor in bias)
        )
    arms = list(figures["arms"].items())
    if len(arms) > _ARMS_SHOWN:
        arms.sort(key=lambda arm: -arm[1]["pulls"] - arm[1]["imported_pulls"])
    imported = any(arm["imported_pulls"] for _, arm in arms)
    table = Table(box=None, pad_edge=False, collapse_padding=True, padding=(0, 2))
    table.add_column("arm", overflow="fold")
    by_user = any("users" in arm for _, arm in arms)
    headings = ["selections", "pulls", *["users"] * by_user, "reward", *["imported"] * imported]
    for heading in *headings, "per user" if by_user else "mean", "95% interval", "best":
        table.add_column(heading, justify="right", no_wrap=True)
    for arm, row in arms[:_ARMS_SHOWN]:
        known = row["observed"] or row["imported_pulls"]
        table.add_row(
            printable(arm) + ("" if row["state"] == "in_play" else f" ({row['state']})"),
            f"{row['selections']:,}",
            f"{row['pulls']:,}",
            *([f"{row['users']:,}"] if by_user else []),
            f"{row['reward_sum']:,.2f}".removesuffix(".00"),
            *[f"{row['imported_pulls']:,}"] * imported,
            f"{row['mean']:.4g}" if known else "-",
            f"{row['low']:.3g} to {row['high']:.3g}" if known else "-",
            f"{row['probability_best']:.0%}",
        )
    if arms:
        out.print(table)
        _print_metrics(arms[:_ARMS_SHOWN])
    if len(arms) > _ARMS_SHOWN:
        out.print(f"and {len(arms) - _ARMS_SHOWN:,} arms with fewer pulls, which --json lists")
    out.print()


def _print_metrics(arms: list[tuple[str, dict[str, Any]]]) -> None:
    from rich.table import Table

    for name in arms[0][1].get("metrics", ()):
        table = Table(box=None, pad_edge=False, collapse_padding=True, padding=(0, 2))
        table.add_column(printable(name), overflow="fold")
        for heading in "sum", "mean", "95% interval":
            table.add_column(heading, justify="right", no_wrap=True)
        for arm, row in arms:
            figures, known = row["metrics"][name], row["pulls"]
            table.add_row(
                printable(arm),
                f"{figures['sum']:,.2f}".removesuffix(".00"),
                f"{figures['mean']:.4g}" if known else "-",
                f"{figures['low']:.3g} to {figures['high']:.3g}" if known else "-",
            )
        out.print("", table, sep="\n")
    for arm, row in arms:
        if row.get("paused_by"):
            out.print(printable(f"A guardrail paused {arm}. {row['paused_reason']}"), style="red")
        elif metric := row.get("suspected_by"):
            text = f"Other arms get extra traffic until {arm} is known to be safe on {metric}."
            out.print(printable(text))
