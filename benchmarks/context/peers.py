"""Vowpal Wabbit's SquareCB and MABWiser's LinTS, given standardised numbers and coded strings."""

from functools import partial
from itertools import product

import numpy as np

from benchmarks.context.worlds import BATCH, LAG


def play(make, world, seed):
    """The regret of one run."""
    rng, (size, _) = np.random.default_rng(seed), world.rates.shape
    peer, luck = make(world, seed), rng.random(size)
    arm, chance, learned = np.zeros(size, int), np.ones(size), 0
    for start in range(0, size, BATCH):
        if start - LAG > learned:
            known = np.arange(learned, learned := start - LAG)
            clicks = luck[known] < world.rates[known, arm[known]]
            peer.learn(known, arm[known], clicks.astype(float), chance[known])
        rows = np.arange(start, min(start + BATCH, size))
        arm[rows], chance[rows] = peer.choose(rows, rng)
    return float((world.rates.max(axis=1) - world.rates[np.arange(size), arm]).sum())


def _standard(column):
    return (column - column.mean()) / (column.std() or 1.0)


class SquareCB:
    """Every key is crossed with the arm's name."""

    def __init__(self, options, world, seed):
        from vowpalwabbit import Workspace

        self.model = Workspace(
            f"--cb_explore_adf --squarecb -q sa {options} --quiet --random_seed {seed}"
        )
        words = [
            [f"{key}:{value:.3f}" for value in _standard(column).tolist()]
            if column.dtype.kind == "f"
            else [f"{key}={value}" for value in column.tolist()]
            for key, column in world.columns.items()
        ]
        self.shared = ["shared |s " + " ".join(row) for row in zip(*words, strict=True)]
        self.arms = [f"|a arm{arm}" for arm in range(world.rates.shape[1])]

    def choose(self, rows, rng):
        chances = np.array([self.model.predict([self.shared[row], *self.arms]) for row in rows])
        below = chances.cumsum(axis=1) < rng.random((len(rows), 1)) * chances.sum(axis=1)[:, None]
        arms = below.sum(axis=1).clip(max=len(self.arms) - 1)
        return arms, chances[np.arange(len(rows)), arms]

    def learn(self, rows, arms, rewards, chances):
        for row, arm, reward, chance in zip(rows, arms, rewards, chances, strict=True):
            lines = [self.shared[row], *self.arms]
            lines[1 + arm] = f"0:{-reward}:{chance} {lines[1 + arm]}"
            self.model.learn(lines)


class LinTS:
    """It chooses at random until its first results come."""

    def __init__(self, alpha, l2_lambda, world, seed):
        from mabwiser.mab import MAB, LearningPolicy

        self.arms, self.has_learned = world.rates.shape[1], False
        self.bandit = MAB(list(range(self.arms)), LearningPolicy.LinTS(alpha, l2_lambda), seed=seed)
        parts = [
            _standard(column) if column.dtype.kind == "f" else column[:, None] == np.unique(column)
            for column in world.columns.values()
        ]
        self.contexts = np.column_stack([np.ones(len(world.rates)), *parts])

    def choose(self, rows, rng):
        if not self.has_learned:
            return rng.integers(self.arms, size=len(rows)), 1.0
        return self.bandit.predict(self.contexts[rows]), 1.0

    def learn(self, rows, arms, rewards, chances):
        self.bandit.partial_fit(arms, rewards, self.contexts[rows])
        self.has_learned = True


PEERS = {
    "SquareCB": {
        f"gamma_scale {gamma}, learning_rate {rate}": partial(
            SquareCB, f"--gamma_scale {gamma} -l {rate}"
        )
        for gamma, rate in (
            *product((10, 100, 1000), (0.5, 0.05, 0.005)),
            *((30, 0.15), (30, 2), (1000, 2), (10000, 0.5)),
        )
    },
    "LinTS": {
        f"alpha {alpha}, l2_lambda {l2}": partial(LinTS, alpha, l2)
        for alpha, l2 in (*product((0.05, 0.15, 0.4), (1, 10, 100, 1000)), (0.02, 10))
    },
}
