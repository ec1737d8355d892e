"""An experiment's counters kept by hand, to drive the policies with no servers."""

import numpy as np

from upperhand.policies import (
    Batch,
    Counter,
    Eligibility,
    Evidence,
    Rules,
    Statistics,
    choose,
    summarise,
)


def lists(rows, only=True):
    offsets = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    arms = np.array([arm for row in rows for arm in row], np.int32)
    return Eligibility(offsets, arms, np.resize(only, len(rows)))


class Experiment:
    def __init__(self, arms, policy="ucb", seed=0, **rules):
        self.arms, self.rules, self.rng = arms, Rules(policy, **rules), np.random.default_rng(seed)
        self.totals = np.zeros((arms, len(Counter)))
        self.evidence, self.now = Evidence(), 10**12
        self.evidence.catch_up(self.totals, self.now)
        self.statistics = Statistics(self.totals, self.evidence, np.ones(arms), np.ones(arms, bool))

    def count(self, arms, weights=None):
        return np.bincount(arms, weights, self.arms)

    def choose(self, size, **batch):
        return choose(self.rules, self.statistics, Batch(size, **batch), self.rng)

    def select(self, size, **batch):
        arms = self.choose(size, **batch).arm
        self.totals[:, Counter.SELECTIONS] += self.count(arms[arms >= 0])
        return arms

    def show(self, arms, rewards):
        """A reward of NaN is a pull that was never rated."""
        known = ~np.isnan(rewards)
        self.totals[:, [Counter.SHOWN, Counter.PULLS]] += self.count(arms)[:, None]
        self.totals[:, [Counter.OBSERVED, Counter.EXPOSURE]] += self.count(arms[known])[:, None]
        self.totals[:, Counter.REWARD_SUM] += self.count(arms[known], rewards[known])
        self.totals[:, Counter.REWARD_SQUARES] += self.count(arms[known], rewards[known] ** 2)

    def having(self, pulls, clicks):
        self.totals[:, : Counter.REWARD_SUM] += np.reshape(pulls, (-1, 1))
        self.totals[:, [Counter.REWARD_SUM, Counter.REWARD_SQUARES]] += np.reshape(clicks, (-1, 1))
        return self

    def importing(self, pulls, clicks):
        self.totals[:, Counter.IMPORTED_PULLS :] += np.transpose([pulls, clicks, clicks])
        return self

    def wait(self, seconds=1.0):
        self.now += round(1000 * seconds)
        self.evidence.review(self.rules, self.totals, self.now)

    def play(self, rates, batches, size=500, shown=1.0, eligibility=None, rewards=None):
        """Each arm's share of these batches, a second apart, with clicks that come at once."""
        selected = np.zeros(self.arms)
        for _ in range(batches):
            arms = self.select(size, eligibility=eligibility and eligibility())
            selected += self.count(arms)
            arms = arms[self.rng.random(size) < np.resize(shown, self.arms)[arms]]
            clicks = self.rng.random(len(arms)) < np.asarray(rates)[arms]
            self.show(arms, clicks * (1.0 if rewards is None else rewards(arms)))
            self.wait()
        return selected / selected.sum()

    def summary(self):
        return summarise(self.rules, self.statistics)
