"""One batch of requests in, and a slate with each place's true probability for each out."""

from collections.abc import Iterable
from importlib import import_module

import numpy as np

from upperhand.policies.evidence import Evidence
from upperhand.policies.inputs import (
    NO_ARM,
    Batch,
    Choices,
    Counter,
    Eligibility,
    Floats,
    Ints,
    Rules,
    Statistics,
)
from upperhand.policies.registry import POLICIES


def choose_slates(
    rules: Rules,
    statistics: Statistics,
    batch: Batch,
    counts: Ints,
    bias: Floats,
    rng: np.random.Generator,
) -> Choices:
    """Like `choose`, with a column for each place that has a `bias`.

    Request i gets `counts[i]` distinct arms, or all its eligible ones if they are fewer. Its other
    places hold `NO_ARM`. A propensity is the chance of that arm at that place.
    """
    shape = batch.size, len(bias)
    choices = Choices(np.full(shape, NO_ARM, np.int32), np.zeros(shape))
    if batch.size and statistics.in_play.any():
        counts = np.minimum(counts, len(bias)).astype(np.int32)
        # Imported late, so that `position_bias` can be had without numba.
        filling = import_module(f"{__package__}.filling")
        filling.fill(rules, statistics, batch, counts, np.array(bias, np.float64), rng, choices)
    return choices


def warm_up_slates(policies: Iterable[str] = POLICIES) -> None:
    """Compiles, or loads from the cache, what these policies would on their first slates."""
    statistics = Statistics(np.zeros((2, len(Counter))), Evidence(), np.ones(2), np.ones(2, bool))
    lists = Eligibility(np.zeros(2, np.int32), np.zeros(0, np.int32), np.zeros(1, np.bool_))
    counts, rng = np.ones(1, np.int32), np.random.default_rng()
    for name in policies:
        for batch in Batch(1), Batch(1, eligibility=lists):
            choose_slates(Rules(name), statistics, batch, counts, np.ones(2), rng)
