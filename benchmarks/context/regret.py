"""Regret with context, beside Vowpal Wabbit and MABWiser.

uv run --with mabwiser --with vowpalwabbit python -m benchmarks.context.regret DATA RESULTS

DATA holds uci/letter.csv.gz, and keel/optdigits.dat and keel/texture.dat. The peers' results are
kept in the file RESULTS, so that each of their runs is made once.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from benchmarks.context import peers, worlds
from upperhand.policies import Rules
from upperhand.simulation.contextual import Audience, play

# A peer's setting is the one that does best on the first run of these worlds.
SCREENED = {
    "synthetic": ["sparse", "personas"],
    "classes": ["letter", "optdigits", "texture"],
    "thin": ["texture"],
}
WITHOUT = {
    "useless": {"uses_context": False},
    "features": {"features": False},
    "lag": {"lag": 10 * worlds.LAG},
}


class Results:
    def __init__(self, path, groups):
        self.path, self.groups = path, groups
        self.known = json.loads(path.read_text()) if path.exists() else {}

    def regret(self, peer, setting, group, world, run):
        key = f"{peer}; {setting}; {group}; {world}; {run}"
        if key not in self.known:
            drawn = self.groups[group][world](np.random.default_rng(run))
            self.known[key] = peers.play(peers.PEERS[peer][setting], drawn, run)
            self.path.write_text(json.dumps(self.known, indent=0))
        return self.known[key]

    def best_setting(self, peer, *groups):
        def loss(setting):
            found = ([self.regret(peer, setting, g, w, 0) for w in SCREENED[g]] for g in groups)
            return sum(np.log(own).mean() for own in found)

        return min(peers.PEERS[peer], key=loss)

    def table(self, peer, group, runs, setting):
        """Worlds by runs."""
        names = self.groups[group]
        return np.array(
            [[self.regret(peer, setting, group, w, run) for run in range(runs)] for w in names]
        )


def ours(make, run, uses_context=True, lag=worlds.LAG, features=True):
    world = make(np.random.default_rng(run))
    contexts = world.contexts if uses_context else []
    audience = Audience(contexts, world.rates, world.joins, world.features if features else None)
    rng = np.random.default_rng([run, 1])
    return float(play(audience, Rules(), worlds.BATCH, lag, rng, uses_context).regret.sum())


def ratio(first, second):
    """The mean over worlds of the ratio of mean regrets, and its standard error over runs."""
    ratios = first.mean(axis=1) / second.mean(axis=1)
    spread = (first - ratios[:, None] * second).var(axis=1, ddof=1) / second.mean(axis=1) ** 2
    return f"{ratios.mean():.2f} ± {np.sqrt(spread.sum() / first.shape[1]) / len(ratios):.2f}"


def against_peers(results, group, runs, overall):
    makers = results.groups[group]
    table = np.array([[ours(make, run) for run in range(runs)] for make in makers.values()])
    print("  ours, by world:", *(f"{own:,.0f}" for own in table.mean(axis=1)), flush=True)
    for peer in peers.PEERS:
        settings = {"for this group": results.best_setting(peer, group)}
        settings |= {"over all groups": results.best_setting(peer, *SCREENED)} if overall else {}
        for scope, setting in settings.items():
            theirs = results.table(peer, group, runs, setting)
            print(f"  over {peer}: {ratio(table, theirs)}, with its best setting {scope}")
            print(f"    {setting}:", *(f"{own:,.0f}" for own in theirs.mean(axis=1)), flush=True)


def against_itself(makers, runs, **without):
    for name, make in makers.items():
        first, second = ([[ours(make, run, **own) for run in range(runs)]] for own in ({}, without))
        means = f"{np.mean(first):,.0f} over {np.mean(second):,.0f} with {without}"
        print(f"  {name:10} {ratio(np.array(first), np.array(second))}: {means}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--group", action="append", choices=[*SCREENED, *WITHOUT])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--overall", action="store_true", help="also one setting for all groups")
    options = parser.parse_args()
    groups = worlds.groups(options.data)
    groups["lag"] = groups["synthetic"]
    for group in options.group or groups:
        print(f"{group}, {options.runs} runs")
        if group in SCREENED:
            against_peers(Results(options.results, groups), group, options.runs, options.overall)
        else:
            against_itself(groups[group], options.runs, **WITHOUT[group])


if __name__ == "__main__":
    main()
