"""An experiment's counters and observations kept by hand, to drive the policies with no servers."""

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
        self.totals, self.now = np.zeros((arms, len(Counter))), 1_700_000_000_000
        self.statistics = Statistics(self.totals, Evidence(), np.ones(arms), np.ones(arms, bool))
        self.wait(0)

    @property
    def evidence(self):
        return self.statistics.evidence

    def count(self, arms, weights=None):
        return np.bincount(arms, weights, self.arms)

    def choose(self, size, **batch):
        return choose(self.rules, self.statistics, Batch(size, **batch), self.rng)

    def select(self, size, **batch):
        arms = self.choose(size, **batch).arm
        self.totals[:, Counter.SELECTIONS] += self.count(arms[arms >= 0])
        return arms

    def observe(self, count, reward, squares=None, opened=None):
        """Each arm's changes, for decisions that opened now unless `opened` says when."""
        opened = self.now if opened is None else opened
        changes = count, count, reward, reward if squares is None else squares
        columns = np.arange(self.arms), opened, self.now - opened, *changes
        rows = np.column_stack(np.broadcast_arrays(*columns)).astype(float)
        self.totals[:, Counter.OBSERVED : Counter.IMPORTED_PULLS] += rows[:, 3:]
        self.evidence.add(rows)
        return self

    def show(self, arms, rewards, weights=1.0):
        """A reward of NaN is a pull that was never rated."""
        self.totals[:, [Counter.SHOWN, Counter.PULLS]] += self.count(arms)[:, None]
        known, rewards = ~np.isnan(rewards), np.nan_to_num(rewards)
        changes = known, rewards, rewards**2
        self.observe(*(self.count(arms, change * weights) for change in changes))
        unweighted = [self.count(arms, x * (1 - weights)) for x in (known, *changes)]
        self.totals[:, Counter.OBSERVED : Counter.IMPORTED_PULLS] += np.transpose(unweighted)

    def having(self, pulls, clicks):
        self.totals[:, : Counter.OBSERVED] += np.reshape(pulls, (-1, 1))
        return self.observe(pulls, clicks)

    def importing(self, pulls, clicks):
        self.totals[:, Counter.IMPORTED_PULLS :] += np.transpose([pulls, clicks, clicks])
        return self

    def wait(self, seconds=1.0):
        self.now += round(1000 * seconds)
        self.evidence.review(self.rules, self.totals, self.now)
        return self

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
