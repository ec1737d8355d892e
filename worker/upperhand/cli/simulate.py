"""`upperhand simulate`: the service's policy code against arms whose rates are known."""

import math
import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from upperhand.cli.shared import ConfigOption, JsonOption, err, out, print_json
from upperhand.runtime.errors import BadInput
from upperhand.runtime.limits import ARMS_IN_EXPERIMENT, SLATE

if TYPE_CHECKING:
    from upperhand.simulation import Runs

MOST_DECISIONS = 10**10
MOST_SEGMENT_PULLS, MOST_SEGMENT_RATES = 2 * 10**6, 10**8
MOST_AT_ONCE = 10**7
MOST_ARMS_IN_ALL_RUNS = 10**7
PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def simulate(
    rates: Annotated[
        str, typer.Option(metavar="LIST", help="Each arm's click rate, as 0.02,0.04 or 2%,4%.")
    ],
    pulls: Annotated[int, typer.Option(metavar="N", min=1, help="Pulls in one run.")],
    policy: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="May be repeated. Default: all.")
    ] = None,
    runs: Annotated[int, typer.Option(metavar="N", min=1, max=100_000)] = 20,
    seed: Annotated[int, typer.Option(metavar="N", min=0)] = 0,
    batch: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Decisions made at once. Default: pulls / 1,000."),
    ] = None,
    delay: Annotated[
        float, typer.Option(metavar="N", min=0, help="A click's mean delay, in decisions.")
    ] = 0.0,
    later_rates: Annotated[
        str | None, typer.Option(metavar="LIST", help="The rates from halfway on.")
    ] = None,
    joins: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="The decision at which each arm joins, as 0,0,20000."),
    ] = None,
    cycle: Annotated[
        float,
        typer.Option(metavar="SHARE", min=0, max=1, help="All rates rise and fall by this share."),
    ] = 0.0,
    cycle_length: Annotated[
        float | None,
        typer.Option(metavar="N", min=1, help="In decisions. Default: a tenth of all."),
    ] = None,
    sale: Annotated[
        float, typer.Option(metavar="FACTOR", min=0, help="A sale multiplies all rates by this.")
    ] = 1.0,
    sale_from: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=MOST_DECISIONS, help="Default: halfway.")
    ] = None,
    sale_until: Annotated[
        int, typer.Option(metavar="N", min=0, max=MOST_DECISIONS, show_default="the end")
    ] = MOST_DECISIONS,
    show_rate: Annotated[
        float, typer.Option(metavar="SHARE", max=1, help="The share of selections ever shown.")
    ] = 1.0,
    selectors: Annotated[
        int, typer.Option(metavar="N", min=1, help="How many make a batch at the same time.")
    ] = 1,
    half_life: Annotated[
        float | None, typer.Option(metavar="N", min=1, help="Of evidence, in decisions.")
    ] = None,
    floor: Annotated[
        float | None,
        typer.Option(metavar="SHARE", min=0, max=1, help="The share of traffic spread evenly."),
    ] = None,
    slate: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=SLATE, help="Each decision shows N arms.")
    ] = None,
    position_bias: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="The true one, as 1,0.6,0.4. Default: 1 / position."),
    ] = None,
    segment: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LIST",
            help="The rates of a further group of visitors, whom the context tells apart. "
            "May be repeated.",
        ),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the result, as PNG, SVG or PDF.")
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Play the policies against arms whose click rates you give. Needs no servers."""
    import numpy as np
    from rich.progress import Progress

    from upperhand.policies import POLICIES, Rules

    first = _read_rates("--rates", rates)
    later = first if later_rates is None else _read_rates("--later-rates", later_rates)
    if len(later) != len(first):
        raise BadInput(f"--later-rates has {len(later)} arms, but --rates has {len(first)}")
    names = list(dict.fromkeys(name.lower() for name in policy or POLICIES))
    for name in names:
        if name not in POLICIES:
            raise BadInput(f"there is no policy {name!r}; there are {', '.join(POLICIES)}")
    numbers = {"delay": delay, "show-rate": show_rate, "half-life": half_life, "floor": floor}
    numbers |= {"cycle": cycle, "cycle-length": cycle_length, "sale": sale}
    for option, number in numbers.items():
        if number is not None and not math.isfinite(number):
            raise BadInput(f"--{option} must be a finite number")
    if show_rate <= 0:
        raise BadInput("--show-rate must be above 0")
    if pulls > MOST_DECISIONS * show_rate:
        raise BadInput(f"--pulls / --show-rate may be at most {MOST_DECISIONS:,} decisions")
    bias = _read_bias(position_bias, slate)
    places = len(bias) if bias else 1
    pulls_a_place = max(pulls // places, 1)
    decisions = round(pulls_a_place / show_rate)
    sale_from = decisions // 2 if sale_from is None else sale_from
    if sale_until <= sale_from:
        raise BadInput(f"--sale-until must come after --sale-from, which is {sale_from:,}")
    if (highest := max(*first, *later) * (1 + cycle) * max(sale, 1)) > 1:
        raise BadInput(f"--cycle and --sale would raise a rate to {highest:.0%}")
    joining = None if joins is None else np.array(_read_joins(joins, len(first)))
    if places > (at_first := len(first) if joining is None else int((joining == 0).sum())):
        raise BadInput(f"a slate of {places} needs as many arms from the start, and has {at_first}")
    batch = batch or min(max(pulls_a_place // 1000, 1), 10_000)
    if batch * selectors * places > MOST_AT_ONCE:
        raise BadInput(f"--batch times --selectors may be at most {MOST_AT_ONCE // places:,}")
    if runs * len(first) > MOST_ARMS_IN_ALL_RUNS:
        raise BadInput(f"--runs times the arms may be at most {MOST_ARMS_IN_ALL_RUNS:,}")
    if plot is not None and plot.suffix.lower() not in PLOT_SUFFIXES:
        raise BadInput(f"--plot {plot}: the name must end in {', '.join(PLOT_SUFFIXES)}")
    if plot is not None and not plot.parent.is_dir():
        raise BadInput(f"--plot {plot}: there is no folder {plot.parent}")

    groups = [first, *(_read_rates("--segment", text) for text in segment or ())]
    if segment:
        if later_rates or cycle or bias or (sale, show_rate, selectors) != (1, 1, 1):
            others = "--later-rates, --cycle, --sale, --show-rate, --selectors or --slate"
            raise BadInput(f"--segment does not go with {others}")
        if any(len(group) != len(first) for group in groups):
            raise BadInput(f"--segment needs a rate for each of the {len(first):,} arms")
        if pulls > (most := min(MOST_SEGMENT_PULLS, MOST_SEGMENT_RATES // len(first))):
            raise BadInput(f"with --segment and these arms, --pulls may be at most {most:,}")
        later = np.mean(groups, axis=0).tolist()

    from upperhand import simulation

    world = simulation.World(
        np.mean(groups, axis=0),
        None if later_rates is None else np.array(later),
        joins=joining,
        cycle=cycle,
        cycle_length=cycle_length or decisions / 10,
        sale=sale,
        sale_from=sale_from,
        sale_until=sale_until,
        position_bias=np.array(bias) if bias else None,
    )
    traffic = simulation.Traffic(pulls_a_place, batch, delay, show_rate, selectors)
    seconds = None if half_life is None else half_life / traffic.per_second
    players = {name: (Rules(name, floor=floor, half_life=seconds), False) for name in names}
    for name in filter(lambda name: POLICIES[name].personal, names if segment else ()):
        players[f"{name} with context"] = players[name][0], True
    with Progress(console=err, transient=True, disable=not err.is_terminal) as bar:
        task = bar.add_task("Simulating", total=len(players) * runs * traffic.decisions)
        course = traffic, runs, seed, partial(bar.advance, task)
        if segment:
            from upperhand.simulation.segments import simulate_segments

            played = simulate_segments(np.array(groups), joining, list(players.values()), *course)
        else:
            played = simulation.simulate_each(world, [own for own, _ in players.values()], *course)
    results = dict(zip(players, played, strict=True))

    title = f"Slates of {places} from " * bool(bias)
    title += f"{len(first):,} arms, {pulls:,} pulls, batch {batch:,}, delay {delay:,g}; "
    title += f"mean of {runs:,} runs" if runs > 1 else "one run"
    if as_json:
        setting = {"pulls": pulls, "runs": runs, "seed": seed, "batch": batch, "delay": delay}
        print_json({**setting, "policies": {name: _figures(r) for name, r in results.items()}})
    else:
        _print_table(title, results, int(np.argmax(later)), bool(segment))
    if plot is not None:
        from upperhand.simulation.plot import draw

        try:
            draw(title, world, results).savefig(plot)
        except OSError as error:
            raise BadInput(f"--plot {plot}: {error.strerror}") from error


def _words(text: str) -> list[str]:
    return re.findall(r"[^,\s]+" if "," in text else r"[^;\s]+", re.sub(r"\s+%", "%", text))


def _read_joins(text: str, arms: int) -> list[float]:
    words = _words(text)
    if len(words) != arms or not all(word.isdecimal() for word in words):
        raise BadInput(f"--joins needs a whole number for each of the {arms:,} arms")
    joins = [float(word) for word in words]
    if min(joins) > 0:
        raise BadInput("--joins needs a 0, so that there is an arm to begin with")
    return joins


def _read_bias(text: str | None, slate: int | None) -> list[float]:
    """Empty if there are no slates."""
    if text is None:
        return [1 / position for position in range(1, (slate or 0) + 1)]
    bias = _read_rates("--position-bias", text)
    if len(bias) != slate:
        raise BadInput("--position-bias needs --slate N, and a number for each of the N positions")
    if bias[0] != 1 or bias != sorted(bias, reverse=True):
        raise BadInput("--position-bias must start with 1, and never rise")
    return bias


def _read_rates(option: str, text: str) -> list[float]:
    words = _words(text)
    if not 1 <= len(words) <= ARMS_IN_EXPERIMENT:
        raise BadInput(f"{option} needs between 1 and {ARMS_IN_EXPERIMENT:,} rates")
    rates = []
    for word in words:
        try:
            rates.append(float(word[:-1]) / 100 if word.endswith("%") else float(word))
        except ValueError:
            raise BadInput(f"{option}: {word!r} is not a number such as 0.02 or 2%") from None
        if not 0 <= rates[-1] <= 1:
            raise BadInput(f"{option}: {word} is not between 0 and 1, or 0% and 100%")
    return rates


def _figures(runs: "Runs") -> dict[str, object]:
    from upperhand.simulation import standard_error

    return {
        "regret": runs.regret.mean(),
        "regret_se": standard_error(runs.regret),
        "reward": runs.rewards.sum(axis=1).mean(),
        "pulls": runs.pulls.mean(axis=0).tolist(),
        "conversions": runs.conversions.mean(axis=0).tolist(),
        "position_bias": runs.position_bias.mean(axis=0).tolist(),
    }


def _print_table(title: str, results: dict[str, "Runs"], best_arm: int, by_segment: bool) -> None:
    from rich.table import Table

    from upperhand.simulation import standard_error

    table = Table("policy", box=None, pad_edge=False)
    for heading in "regret", "standard error", "clicks", "pulls of the best arm":
        table.add_column(heading, justify="right")
    for name, runs in sorted(results.items(), key=lambda item: item[1].regret.mean()):
        table.add_row(
            name,
            f"{runs.regret.mean():,.1f}",
            f"{standard_error(runs.regret):,.1f}" if len(runs.regret) > 1 else "-",
            f"{runs.rewards.sum(axis=1).mean():,.1f}",
            f"{runs.pulls[:, best_arm].sum() / max(runs.pulls.sum(), 1):.1%}",
        )
    best = "arms, best first" if runs.position_bias.shape[1] > 1 else "arm"
    whose = "each group its own" if by_segment else "the"
    note = f"Regret is the clicks lost against always showing {whose} best {best}."
    out.print(title, table, note, sep="\n")
