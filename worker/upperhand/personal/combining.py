"""Joins a factorization and a context model that were fitted apart, so nothing counts twice."""

from dataclasses import replace

import numpy as np

from upperhand.context.model import ContextModel
from upperhand.context.training import Sample
from upperhand.factorization import Model
from upperhand.personal.model import PersonalModel

COMPARED_ARMS = 50
PRIOR_ROWS = 20.0


def combine(factorization: Model, context: ContextModel, sample: Sample) -> PersonalModel:
    both = PersonalModel(factorization, context)
    arms = both.arm_rows(context.labels.arm_names)
    users = factorization.user_rows(sample.user_key)
    named = np.flatnonzero(users >= 0).astype(np.int32)

    # A user's country is part of their tastes too. The overlap is the slope of one on the other.
    pulls = np.bincount(sample.arm, minlength=len(arms)) * (arms[:, 0] >= 0)
    compared = arms[np.argsort(-pulls)[: min(COMPARED_ARMS, np.count_nonzero(pulls))]]
    overlap = 0.0
    if len(named) and len(compared) > 1:
        plain = factorization.without_optimism.affinity(users[named], compared[:, 0])
        lifts = context.lifts(sample.cells, named, compared[:, 1:])
        tastes, lifts = _contrasts(plain), _contrasts(lifts)
        overlap = float(np.clip((tastes * lifts).sum() / ((lifts**2).sum() + 1e-6), 0, 1))

    # Where an arm went to users who like it, the context model took their liking for its merit.
    arm, own = sample.arm[named], arms[sample.arm[named], 0]
    rates = factorization.predict(users[named], own) - factorization.low
    liking = rates / (factorization.high - factorization.low) / factorization.arm_means[own]
    liking /= (sample.rates[named] / context.means[arm]) ** overlap
    size = len(context.means)
    rows = np.bincount(sample.arm, minlength=size) + PRIOR_ROWS
    favoured = 1 + np.bincount(arm, np.where(own >= 0, liking - 1, 0), size) / rows
    odds = context.means / (1 - context.means + 1e-6)
    means = (context.means / favoured).clip(1e-9, 0.999).astype(np.float32)
    shift = np.log(means / (1 - means) / odds)
    context = replace(context, intercepts=context.intercepts + shift, means=means)
    return replace(both, context=context, overlap=overlap)


def _contrasts(factors: np.ndarray) -> np.ndarray:
    """Their logarithms, less what a row's arms share and what an arm's rows share."""
    logs = np.log(factors)
    logs -= logs.mean(axis=1, keepdims=True)
    contrasts: np.ndarray = logs - logs.mean(axis=0)
    return contrasts
