"""Regret with context, beside Vowpal Wabbit and MABWiser.

uv run --with mabwiser --with vowpalwabbit python -m benchmarks.context.regret DATA RESULTS

DATA holds uci/letter.csv.gz, and keel/optdigits.dat and keel/texture.dat. The peers' results are
kept in the file RESULTS, so that each of their runs is made once.
"""

import json

import numpy as np

from benchmarks.context import peers

RUNS = 3
# A peer's setting is the one that does best on the first run of these worlds.
SCREENED = {
    "synthetic": ["sparse", "personas"],
    "classes": ["letter", "optdigits", "texture"],
    "thin": ["texture"],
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

    def best_setting(self, peer, group):
        def loss(setting):
            return np.log([self.regret(peer, setting, group, w, 0) for w in SCREENED[group]]).sum()

        return min(peers.PEERS[peer], key=loss)

    def table(self, peer, group):
        """Worlds by runs."""
        setting, names = self.best_setting(peer, group), self.groups[group]
        return np.array(
            [[self.regret(peer, setting, group, w, run) for run in range(RUNS)] for w in names]
        )
