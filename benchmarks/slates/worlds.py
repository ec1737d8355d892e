"""Carousels whose truth is known. A run's number draws its whole world.

No constant of the policy was chosen on these. It was tuned on rates from Beta(2, 38) and from 1 to
10%, under biases that were powers of the position or geometric.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy.special import expit, logit

REQUESTS, BATCH = 100_000, 500


@dataclass(frozen=True)
class World:
    rates: np.ndarray
    """Requests by arms: the chance of a click on an arm that is looked at."""
    looks: np.ndarray
    """The chance that each place is looked at, if nothing has been clicked before it."""
    cascade: bool
    """Whether a visitor stops at their first click."""
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    """The requests' context."""

    def chances(self, rows, slates):
        rates = self.rates[rows[:, None], slates]
        unclicked = np.cumprod(1 - self.cascade * rates[:, :-1], axis=1)
        return rates * self.looks * np.c_[np.ones(len(rows)), unclicked]

    def best(self, rows):
        rows = rows if self.columns else rows[:1]
        return self.chances(rows, np.argsort(-self.rates[rows])[:, : len(self.looks)])

    def clicks(self, chances, rng):
        if not self.cascade:
            return rng.random(chances.shape) < chances
        luck, reached = rng.random((len(chances), 1)), chances.cumsum(axis=1)
        return (luck < reached) & (luck >= reached - chances)

    @property
    def bias(self):
        """In a cascade, it is that of the best slate."""
        return self.best(np.arange(1))[0] / np.sort(self.rates[0])[::-1][: len(self.looks)]


def _looks(rng, places):
    """Each place keeps a random part of the last one's visitors, and the later ones keep more."""
    return np.cumprod(
        np.r_[1, rng.uniform(0.45, 0.9, places - 1) ** (1 / np.arange(1, places) ** 0.5)]
    )


def plain(places, arms, cascade, run):
    rng = np.random.default_rng([places, arms, run])
    rates = (
        rng.lognormal(np.log(0.04), 0.45, arms),
        rng.uniform(0.02, 0.15, arms),
        rng.beta(3, 97, arms),
    )[run % 3]
    return World(np.broadcast_to(rates, (REQUESTS, arms)), _looks(rng, places), cascade)


def with_context(places, arms, cascade, run):
    """Two of three strings and one of two numbers sway each arm's odds."""
    rng = np.random.default_rng([places, arms, run, 1])
    codes = [rng.integers(values, size=REQUESTS) for values in (3, 6, 10)]
    numbers = rng.normal(size=(2, REQUESTS))
    odds = logit(0.05) + rng.normal(0, 0.3, arms) + numbers[0][:, None] * rng.normal(0, 0.3, arms)
    odds += sum(rng.normal(0, 0.35, (10, arms))[code] for code in codes[:2])
    columns = {f"text{at}": np.array(list("abcdefghij"))[code] for at, code in enumerate(codes)}
    columns |= {f"number{at}": column for at, column in enumerate(numbers)}
    return World(expit(odds), _looks(rng, places), cascade, columns)


WORLDS = {
    f"{places} of {arms}, {'cascade' if cascade else 'position-based'}": partial(
        plain, places, arms, cascade
    )
    for places, arms in ((3, 20), (5, 200), (10, 2000))
    for cascade in (False, True)
} | {"3 of 20, context": partial(with_context, 3, 20, False)}


def play(make, world, run):
    """The player, and its regret. It learns each batch's clicks before the next batch."""
    rng, player, regret = np.random.default_rng(run), make(world, run), 0.0
    for rows in np.arange(REQUESTS).reshape(-1, BATCH):
        slates = player.choose(rows, rng)
        chances = world.chances(rows, slates)
        regret += BATCH * world.best(rows).sum(axis=1).mean() - chances.sum()
        player.learn(rows, slates, world.clicks(chances, rng))
    return player, float(regret)
