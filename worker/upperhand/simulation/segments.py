"""Runs in which groups of visitors have rates of their own, and the context tells the group."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from upperhand.policies import Rules
from upperhand.policies.inputs import Floats
from upperhand.simulation.contextual import Audience, play
from upperhand.simulation.runs import Progress, Runs
from upperhand.simulation.visitors import CURVE_POINTS
from upperhand.simulation.world import Traffic


def audience_of(
    rates: Floats, joins: Floats | None, size: int, rng: np.random.Generator
) -> Audience:
    """`rates` has a row for each group. Two of the context's three keys mean nothing."""
    group = rng.integers(len(rates), size=size)
    columns = group.tolist(), rng.integers(24, size=size).tolist(), rng.random(size).tolist()
    contexts = [
        {"segment": f"group {own}", "hour": hour, "noise": noise}
        for own, hour, noise in zip(*columns, strict=True)
    ]
    return Audience(contexts, rates[group], joins)


def simulate_segments(
    rates: Floats,
    joins: Floats | None,
    players: Sequence[tuple[Rules, bool]],
    traffic: Traffic,
    runs: int,
    seed: int,
    progress: Progress,
) -> list[Runs]:
    """A player is a policy, and whether it gets the context. All meet the same visitors."""
    size, arms = traffic.pulls, rates.shape[1]
    ends = np.linspace(0, size, min(CURVE_POINTS, size) + 1)[1:].round().astype(int)
    found: list[list[Any]] = [[] for _ in players]
    for run in range(runs):
        audience = audience_of(rates, joins, size, np.random.default_rng([seed, run, 0]))
        for own, (rules, uses_context) in zip(found, players, strict=True):
            rng = np.random.default_rng([seed, run, 1])
            played = play(audience, rules, traffic.batch, round(traffic.delay), rng, uses_context)
            pulls, clicks = (np.bincount(played.arm, w, arms) * 1.0 for w in (None, played.reward))
            curve = ends * 1.0, played.regret.cumsum()[ends - 1]
            own.append((pulls, clicks, clicks, *curve, np.ones(1)))
            progress(size)
    return list(map(Runs.of, found))
