"""An even split: the least-tried arm, with ties drawn at random."""

import numpy as np

from upperhand.policies.estimates import traffic
from upperhand.policies.inputs import Curves, Floats, Ints, Rules, Statistics
from upperhand.policies.menus import Menus
from upperhand.policies.tally import ROWS, TRIES
from upperhand.policies.ucb1 import FEWEST_TRIES, pick_by


def shares(
    rules: Rules, statistics: Statistics, decisions: float, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    arms = statistics.in_play.nonzero()[0].astype(np.int32)
    tries = _tries(statistics)[arms]
    level = ((np.sort(tries).cumsum() + decisions) / np.arange(1, len(arms) + 1)).min()
    return arms, np.maximum(level - tries, 0.0)


def pick(
    rules: Rules, statistics: Statistics, menus: Menus, crowd: float, rng: np.random.Generator
) -> None:
    # With no rewards, UCB1 takes the least-tried arm.
    table = np.zeros((ROWS, len(statistics.in_play)))
    table[TRIES] = _tries(statistics)
    pick_by(table, statistics, menus, crowd, 0.0)


def scores(
    rules: Rules,
    statistics: Statistics,
    arms: Ints,
    decisions: float,
    bias: Floats,
    rng: np.random.Generator,
) -> Curves:
    tries = _tries(statistics) + FEWEST_TRIES
    return Curves(np.zeros(len(tries)), tries**-0.5, tries, np.ones(len(bias)), ranked=False)


def _tries(statistics: Statistics) -> Floats:
    """Imported history is left out: it must not keep an arm from its share of live traffic."""
    arms = len(statistics.totals)
    forgotten = statistics.evidence.estimates(arms).forgotten[:arms]
    selections, shown, pulls, _ = traffic(statistics.totals.T, forgotten.T)
    tries: Floats = selections + np.maximum(pulls - shown, 0.0)
    return tries
