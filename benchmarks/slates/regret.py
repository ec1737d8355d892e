"""The regret of slates and the error of the learned bias, beside PBM-TS and Vowpal Wabbit's CCB.

uv run --with vowpalwabbit python -m benchmarks.slates.regret RESULTS

The peers' results are kept in the file RESULTS, so that each of their runs is made once.
"""

import argparse
import json
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.slates.ours import Upperhand
from benchmarks.slates.peers import CCB_SETTINGS, PbmThompson
from benchmarks.slates.worlds import WORLDS, play
from upperhand.simulation import standard_error

RUNS = {"3": 90, "5": 30, "10": 9}  # by the number of places
CCB_RUNS = {"3 of 20, position-based": 4, "3 of 20, cascade": 4, "3 of 20, context": 3}
CONTEXT_SETTINGS = 5  # CCB is slower with context, so only its first settings are tried there
PEERS = {"PBM-TS": PbmThompson, **CCB_SETTINGS}


def regret_of(path, world, peer, run):
    known, key = json.loads(path.read_text()) if path.exists() else {}, f"{world}; {peer}; {run}"
    if key not in known:
        known[key] = play(PEERS[peer], WORLDS[world](run), run)[1]
        path.write_text(json.dumps(known, indent=0))
    return known[key]


def peers_in(path, world, runs):
    """CCB has the setting that does best on the first run. A cascade takes its twin's."""
    regret, found = partial(regret_of, path, world), {}
    if "context" not in world:
        found["PBM-TS"] = [regret("PBM-TS", run) for run in range(runs)]
    if world in CCB_RUNS:
        screened = world.replace("cascade", "position-based")
        settings = list(CCB_SETTINGS)[: CONTEXT_SETTINGS if "context" in world else None]
        best = min(settings, key=lambda setting: regret_of(path, screened, setting, 0))
        found[f"CCB {best}"] = [regret(best, run) for run in range(CCB_RUNS[world])]
    return {name: np.array(regrets) for name, regrets in found.items()}


def compare(path, world, policy):
    runs = CCB_RUNS[world] if "context" in world else RUNS[world.split()[0]]
    peers, ours, errors = peers_in(path, world, runs), np.empty(runs), np.empty(runs)
    for run in range(runs):
        truth = WORLDS[world](run)
        player, ours[run] = play(partial(Upperhand, policy), truth, run)
        errors[run] = np.abs(player.bias / truth.bias - 1).max()
    print(f"{world}: {ours.mean():,.0f} ± {standard_error(ours):,.0f} in {runs} runs")
    print(
        f"  the worst place's bias is off by {errors.mean():.1%} on average and {errors.max():.1%} "
        f"at most; within 10% in {(errors <= 0.1).sum()} runs"
    )
    for name, theirs in peers.items():
        # Runs with one number have the same world, so the ratio's error is that of pairs.
        ratio = ours[: len(theirs)].mean() / theirs.mean()
        error = standard_error(ours[: len(theirs)] - ratio * theirs) / theirs.mean()
        print(
            f"  {name}: {theirs.mean():,.0f} ± {standard_error(theirs):,.0f} in {len(theirs)} "
            f"runs; ours over theirs {ratio:.2f} ± {error:.2f}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--world", action="append", choices=WORLDS, help="default: all")
    parser.add_argument("--policy", default="ucb")
    options = parser.parse_args()
    for world in options.world or WORLDS:
        compare(options.results, world, options.policy)


if __name__ == "__main__":
    main()
