"""The picture of a simulation: the policies side by side for each arm, and regret over time."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from upperhand.policies.inputs import Floats
from upperhand.simulation import Runs, World, standard_error

MOST_ARMS_AS_BARS = 12
MOST_BARS_WITH_NUMBERS = 24
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#999999", "#CC79A7", "#D55E00")  # Okabe and Ito's


def draw(title: str, world: World, results: dict[str, Runs]) -> Figure:
    figure = Figure(figsize=(12, 8), dpi=120, layout="constrained")
    figure.suptitle(title)
    pulls, conversions, means, regret = figure.subplots(2, 2).flat
    few = len(world.rates) <= MOST_ARMS_AS_BARS
    order = np.arange(len(world.rates)) if few else world.rates.argsort()

    for at, (name, runs) in enumerate(results.items()):
        colour = COLOURS[at % len(COLOURS)]
        pulled = runs.pulls.mean(axis=0)
        mean = runs.rewards.mean(axis=0) / np.where(pulled > 0, pulled, np.nan)
        for axes, values in (pulls, pulled), (conversions, runs.conversions.mean(axis=0)):
            _by_arm(axes, values[order], at, len(results), colour, numbers=True)
        _by_arm(means, mean[order], at, len(results), colour, numbers=False)
        x, y = (np.r_[0, curve.mean(axis=0)] for curve in (runs.pulls_so_far, runs.regret_so_far))
        margin = 2 * np.array([0, *map(standard_error, runs.regret_so_far.T)])
        regret.plot(x, y, color=colour, label=f"{name}: regret {y[-1]:,.1f}")
        regret.fill_between(x, y - margin, y + margin, color=colour, alpha=0.2, linewidth=0)

    places = np.arange(1, len(order) + 1)
    truths = {"true rate": world.rates, "true rate from halfway": world.later_rates}
    for (label, rates), colour in zip(truths.items(), ("black", "crimson"), strict=True):
        if rates is not None:
            means.hlines(rates[order], places - 0.47, places + 0.47, colour, label=label, zorder=3)
    means.legend(frameon=False)
    means.yaxis.set_major_formatter(PercentFormatter(1.0))

    for axes, heading in (pulls, "Pulls"), (conversions, "Conversions"), (means, "Mean reward"):
        axes.set(title=heading, xlabel="arm and its true rate" if few else "arms, worst to best")
        if few:
            labels = [f"{place}\n{100 * rate:.3g}%" for place, rate in enumerate(world.rates, 1)]
            axes.set_xticks(places, labels)
    for axes in pulls, conversions:
        # On a linear scale the few pulls of a poor arm would look like none.
        axes.set_yscale("symlog", linthresh=1, linscale=0.3)
        axes.set(ylim=(0, 2 * max(axes.get_ylim()[1], 1)), ylabel="logarithmic scale")
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    regret.set(title="Regret over time, within two standard errors", xlabel="pulls")
    regret.set(xlim=(0, None), ylim=(0, None))
    regret.xaxis.set_major_formatter(EngFormatter(sep=""))
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    legend = regret.get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=len(results), frameon=False)
    return figure


def _by_arm(axes: Axes, values: Floats, at: int, among: int, colour: str, numbers: bool) -> None:
    places = np.arange(1, len(values) + 1)
    if len(values) > MOST_ARMS_AS_BARS:
        axes.plot(places, values, ".", color=colour, markersize=4)
        return
    width = 0.84 / among
    bars = axes.bar(places + (at - (among - 1) / 2) * width, values, width, color=colour)
    if numbers and len(values) * among <= MOST_BARS_WITH_NUMBERS:
        labels = [f"{v / 1000:,.{int(v < 9950)}f}k" if v > 999 else f"{v:.0f}" for v in values]
        axes.bar_label(bars, labels, fontsize=7)
