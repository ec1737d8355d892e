"""Upperhand's policy and context model as a player, with counters as the ledger keeps them."""

import numpy as np

from upperhand import policies
from upperhand.context import has_outgrown, training
from upperhand.context.rows import Rows
from upperhand.context.tokens import Packed
from upperhand.context.vocabulary import SAMPLE_ROWS, Limits, Vocabulary
from upperhand.personal.model import PersonalModel
from upperhand.policies import Batch, Counter, Evidence, Rules, Statistics

REQUESTS_A_SECOND = 2000
# Reviews thin out from one a batch to one in two seconds, to spare the benchmark's time.
REVIEW_GROWTH, MOST_UNREVIEWED = 1.25, 4000
_LEARNED = slice(Counter.OBSERVED, Counter.IMPORTED_PULLS)


class Upperhand:
    def __init__(self, policy, world, seed):
        arms, places = world.rates.shape[1], len(world.looks)
        self.rules, totals = Rules(policy, pull_at_selection=True), np.zeros((arms, len(Counter)))
        self.statistics = Statistics(totals, Evidence(), np.ones(arms), np.ones(arms, bool))
        self.by_place, self.reviewed = np.zeros((places, arms, len(Counter))), 0
        self.statistics.placement = policies.placement_of(self.by_place, totals)
        values = zip(*(column.tolist() for column in world.columns.values()), strict=True)
        self.contexts = [dict(zip(world.columns, row, strict=True)) for row in values]
        self.names, self.log, self.model, self.trained = list(map(str, range(arms))), [], None, 0

    @property
    def bias(self):
        return self.statistics.placement.bias

    def choose(self, rows, rng):
        batch, counts = Batch(len(rows)), np.full(len(rows), len(self.bias))
        if self.contexts and has_outgrown(rows[0], self.trained):
            self.model, self.trained = self._train(rng), rows[0]
        if self.model:
            contexts = self.contexts[rows[0] : rows[-1] + 1]
            reading = self.model.read(np.zeros(len(rows), np.uint64), contexts)
            batch.affinity, batch.optimism = reading.for_policy(self.model.arm_rows(self.names))
        choices = policies.choose_slates(self.rules, self.statistics, batch, counts, self.bias, rng)
        self.affinity = np.ones(choices.arm.shape) if choices.affinity is None else choices.affinity
        return choices.arm

    def learn(self, rows, slates, clicks):
        statistics, done = self.statistics, rows[-1] + 1
        changes = np.zeros_like(self.by_place)
        for place, arm in enumerate(slates.T):
            changes[place, :, : Counter.EXPOSURE] = np.bincount(arm, None, len(self.names))[:, None]
            for counter, amounts in enumerate((self.affinity, clicks, clicks), Counter.EXPOSURE):
                changes[place, :, counter] = np.bincount(arm, amounts[:, place], len(self.names))
        self.by_place += changes
        changes[:, :, Counter.EXPOSURE] *= self.bias[:, None]
        statistics.totals += (changes := changes.sum(axis=0))
        arms, now = changes[:, Counter.PULLS].nonzero()[0], 1000 * done // REQUESTS_A_SECOND
        times = np.full((len(arms), 2), [now, 0])
        statistics.evidence.add(np.c_[arms, times, changes[arms, _LEARNED]])
        if done >= min(self.reviewed * REVIEW_GROWTH, self.reviewed + MOST_UNREVIEWED):
            statistics.evidence.review(self.rules, statistics.totals, now)
            statistics.placement = policies.placement_of(self.by_place, statistics.totals)
            self.reviewed = done
        if self.contexts:
            self.log.append((slates, clicks, self.affinity))

    def _train(self, rng):
        """As the trainer does: a row for each place, whose exposure is the bias as now known."""
        slates, clicks, affinity = (np.concatenate(part) for part in zip(*self.log, strict=True))
        request, place = np.indices(slates.shape).reshape(2, -1)
        sample = Packed.of(self.contexts[: len(slates) : len(slates) // SAMPLE_ROWS + 1])
        vocabulary = Vocabulary.learn(sample, np.zeros(sample.rows, np.uint64), Limits())
        cells = vocabulary.cells(Packed.of([self.contexts[row] for row in request]))
        exposure, reward = np.float32(self.bias[place]), np.float32(clicks.ravel())
        rows = Rows(
            vocabulary, cells, slates.ravel(), reward, request, self.names, exposure=exposure
        )
        counted = training.Counted(np.float32(affinity.ravel()) * exposure)
        model = training.train(rows, "click", 0.0, 1.0, rng, counted).model
        return PersonalModel(context=model) if model else None
