"""Plays the policy and the real training against visitors who come with a context."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from upperhand.context import has_outgrown, training
from upperhand.context.model import Rates
from upperhand.context.packing import Contexts
from upperhand.context.rows import Rows
from upperhand.context.tokens import Packed
from upperhand.context.vocabulary import SAMPLE_ROWS, Limits, Vocabulary
from upperhand.personal.model import PersonalModel
from upperhand.policies import Batch, Counter, Evidence, Observed, Rules, Statistics, choose
from upperhand.policies.inputs import Flags, Floats, Ints

REVIEW_EVERY = 500  # decisions, of which the simulation makes a thousand a second


@dataclass(frozen=True)
class Audience:
    """The visitors in the order in which they come, and how each would respond to each arm."""

    contexts: Contexts
    rates: Floats
    """Visitors by arms: the chance of a click."""
    joins: Floats | None = None
    """The decision at which each arm comes into play."""
    features: Contexts | None = None

    def in_play_at(self, now: int) -> Flags:
        return np.ones(self.rates.shape[1], bool) if self.joins is None else self.joins <= now


@dataclass(frozen=True)
class Played:
    """One run, with an entry for each decision."""

    arm: Ints
    reward: Floats
    regret: Floats
    """Against the arm in play that is best for that visitor."""
    model: PersonalModel | None


def play(
    audience: Audience,
    rules: Rules,
    batch: int,
    lag: int,
    rng: np.random.Generator,
    uses_context: bool = True,
) -> Played:
    """The policy and the training learn each result `lag` decisions after its batch."""
    (size, arms), rules = audience.rates.shape, replace(rules, pull_at_selection=True)
    totals, evidence = np.zeros((arms, len(Counter))), Evidence()
    statistics = Statistics(totals, evidence, np.ones(arms), np.ones(arms, bool))
    names, luck = list(map(str, range(arms))), np.asarray(rng.random(size))
    arm, regret = np.zeros(size, np.int32), np.zeros(size)
    reward, affinity = np.zeros(size, np.float32), np.ones(size, np.float32)
    [learning] = rng.spawn(1)  # apart, so that runs with and without context have the same luck
    model, told, fitted, reviewed = None, 0, 0, 0
    for start in range(0, size, batch):
        rows, closed = np.arange(start, min(start + batch, size)), max(start - lag, 0)
        clicked = told + np.flatnonzero(reward[told:closed])
        _observe(statistics, arm[clicked], clicked, start - clicked, 0, 0, 1)
        told = closed
        if start >= reviewed + min(REVIEW_EVERY, reviewed / 5):
            evidence.review(rules, totals, reviewed := start)
        if uses_context and has_outgrown(closed, fitted):
            log = arm[:closed], reward[:closed], affinity[:closed]
            model, fitted = _trained(audience, names, *log, learning), closed
            arm_rows = model.arm_rows(names) if model else arm

        requests, statistics.in_play = Batch(len(rows)), audience.in_play_at(start)
        if model:
            contexts = audience.contexts[start : start + batch]
            reading = model.read(np.zeros(len(rows), np.uint64), contexts)
            requests.affinity, requests.optimism = reading.for_policy(arm_rows)
        choices = choose(rules, statistics, requests, rng)
        arm[rows], affinity[rows] = choices.arm, 1 if choices.affinity is None else choices.affinity
        rates = audience.rates[rows, choices.arm]
        reward[rows] = luck[rows] < rates
        regret[rows] = audience.rates[rows][:, statistics.in_play].max(axis=1) - rates
        totals[:, : Counter.OBSERVED] += np.bincount(choices.arm, minlength=arms)[:, None]
        _observe(statistics, choices.arm, rows, 0, 1, affinity[rows], 0)
    return Played(arm, reward.astype(np.float64), regret, model)


def _observe(statistics: Statistics, arm: Ints, *columns: Any) -> None:
    """The columns are those of `Observed` up to the reward, which is its own square."""
    rows = np.empty((len(arm), len(Observed)))
    for place, column in enumerate((arm, *columns, columns[-1])):
        rows[:, place] = column
    counters = statistics.totals[:, Counter.OBSERVED : Counter.IMPORTED_PULLS]
    np.add.at(counters, arm, rows[:, Observed.COUNT :])
    statistics.evidence.add(rows)


def _trained(
    audience: Audience,
    names: list[str],
    arm: Ints,
    reward: Rates,
    affinity: Rates,
    rng: np.random.Generator,
) -> PersonalModel | None:
    contexts = audience.contexts[: len(arm)]
    sample = Packed.of(contexts[:: len(arm) // SAMPLE_ROWS + 1])
    vocabulary = Vocabulary.learn(sample, np.zeros(sample.rows, np.uint64), Limits())
    cells, time = vocabulary.cells(Packed.of(contexts)), np.arange(len(arm))
    rows = Rows(vocabulary, cells, arm, reward, time, names, audience.features)
    trained = training.train(rows, "click", 0.0, 1.0, rng, training.Counted(affinity))
    return PersonalModel(context=trained.model) if trained.model else None
