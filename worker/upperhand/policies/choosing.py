"""One batch of requests in, one arm and its true probability for each out."""

from collections.abc import Iterable
from functools import cache
from importlib import import_module
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from upperhand.policies.evidence import Evidence
from upperhand.policies.inputs import (
    NO_ARM,
    Batch,
    Choices,
    Counter,
    Eligibility,
    Ints,
    Rules,
    Statistics,
)
from upperhand.policies.registry import POLICIES

_NOBODY = np.empty(0, np.bool_)


@cache
def _compiled(name: str) -> ModuleType:
    """Imported late, so that `summarise` can be had without numba."""
    return import_module(f"{__package__}.{name}")


def choose(rules: Rules, statistics: Statistics, batch: Batch, rng: np.random.Generator) -> Choices:
    """Changes none of its inputs: the caller adds the selections to the totals.

    The affinities in the result are those that the choice used; None means that it used none.
    """
    policy, size = POLICIES[rules.policy], batch.size
    floor = policy.floor if rules.floor is None else float(rules.floor)
    playing = statistics.in_play.nonzero()[0]
    if not size or not len(playing):
        return Choices(np.full(size, NO_ARM, np.int32), np.zeros(size))

    personal = policy.personal and batch.affinity is not None
    if batch.eligibility is None and not personal:
        held_out = _NOBODY if batch.holdout is None else batch.holdout
        decisions = max(size - int(np.count_nonzero(held_out)), 1) * float(batch.crowd)
        arms, weights = policy.module.shares(rules, statistics, decisions, rng)
        choices = Choices(np.empty(size, np.int32), np.empty(size))
        luck = rng.random(2 * size + 1)
        _compiled("menus").deal(
            arms, weights, held_out, floor, playing, luck, choices.arm, choices.propensity
        )
        return choices

    menus = _compiled("menus").prepare(batch, statistics.in_play, floor, rng)
    affinity = None
    if personal:
        affinity = _compiled("personal").pick(rules, statistics, menus, batch)
    else:
        policy.module.pick(rules, statistics, menus, float(batch.crowd), rng)
    return Choices(menus.arm, menus.propensity, affinity)


def _alike(rows: Ints, arms: Ints) -> NDArray[np.float32]:
    return np.ones((len(rows), len(arms)), np.float32)


def warm_up(
    policies: Iterable[str] = POLICIES, *, eligibility: bool = True, personal: bool = True
) -> None:
    """Compiles, or loads from the cache, what these policies would on their first batches."""
    totals = np.zeros((2, len(Counter)))
    statistics = Statistics(totals, Evidence(), np.ones(2), np.ones(2, np.bool_))
    batches = [Batch(1)]
    if eligibility:
        lists = Eligibility(np.zeros(2, np.int32), np.zeros(0, np.int32), np.zeros(1, np.bool_))
        batches.append(Batch(1, eligibility=lists))
    if personal:
        batches += [Batch(1, affinity=_alike), Batch(1, affinity=_alike, optimism=_alike)]
    for name in policies:
        for batch in batches:
            choose(Rules(name), statistics, batch, np.random.default_rng())
