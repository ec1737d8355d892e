"""Thompson sampling for the position-based model, and Vowpal Wabbit's conditional bandit."""

from functools import partial

import numpy as np

from benchmarks.regret_peers import QUESTIONS


class PbmThompson:
    """It is told the true bias, and corrects its Beta posteriors by it.

    Lagrée, Vernade and Cappé, "Multiple-Play Bandits in the Position-Based Model", 2016.
    """

    def __init__(self, world, seed):
        self.bias, (self.exposure, self.clicks) = world.bias, np.zeros((2, world.rates.shape[1]))

    def choose(self, rows, rng):
        misses = np.maximum(self.exposure - self.clicks, 0)
        samples = rng.beta(1 + self.clicks, 1 + misses, (QUESTIONS, len(misses)))
        return np.resize(np.argsort(-samples)[:, : len(self.bias)], (len(rows), len(self.bias)))

    def learn(self, rows, slates, clicks):
        np.add.at(self.exposure, slates, np.broadcast_to(self.bias, slates.shape))
        np.add.at(self.clicks, slates, clicks)


class Ccb:
    """Each key of the context is crossed with the arm. It crosses arms and places by itself."""

    def __init__(self, options, world, seed):
        from vowpalwabbit import Workspace

        crossed = "-q sa" if world.columns else ""
        self.model = Workspace(
            f"--ccb_explore_adf {crossed} {options} --quiet --random_seed {seed}"
        )
        self.arms = [f"ccb action |a arm{arm}" for arm in range(world.rates.shape[1])]
        self.columns, self.places = world.columns, len(world.looks)

    def _shared(self, row):
        words = (
            f"{key}:{column[row]:.3f}" if column.dtype.kind == "f" else f"{key}={column[row]}"
            for key, column in self.columns.items()
        )
        return "ccb shared |s " + " ".join(words)

    def choose(self, rows, rng):
        lines = [*self.arms, *["ccb slot |"] * self.places]
        asked = rows if self.columns else rows[:QUESTIONS]
        drawn = [[slot[0] for slot in self.model.predict([self._shared(r), *lines])] for r in asked]
        drawn = np.resize(drawn, (len(rows), self.places, 2))
        self.chances = drawn[:, :, 1]
        return drawn[:, :, 0].astype(int)

    def learn(self, rows, slates, clicks):
        results = zip(rows, slates.tolist(), clicks.tolist(), self.chances.tolist(), strict=True)
        for row, *places in results:
            slots = [f"ccb slot {a}:{-c}:{p} |" for a, c, p in zip(*places, strict=True)]
            self.model.learn([self._shared(row), *self.arms, *slots])


CCB_SETTINGS = {
    options: partial(Ccb, options)
    for options in (
        "--epsilon 0.05",
        "--epsilon 0.05 -l 0.02",
        "--squarecb --gamma_scale 10",
        "--squarecb --gamma_scale 10 -l 0.02",
        "--squarecb --gamma_scale 100 -l 0.1",
        "--squarecb --gamma_scale 100 -l 0.02",
        "--squarecb --gamma_scale 1000 -l 0.1",
        "--squarecb --gamma_scale 30 -l 0.005",
    )
}
