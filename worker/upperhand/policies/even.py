"""An even split: the least-tried arm, with ties drawn at random."""

import numpy as np

from upperhand.policies.inputs import Floats, Ints, Rules, Statistics
from upperhand.policies.memory import traffic
from upperhand.policies.menus import Menus
from upperhand.policies.tally import ROWS, TRIES
from upperhand.policies.ucb1 import pick_by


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


def _tries(statistics: Statistics) -> Floats:
    """Imported history is left out: it must not keep an arm from its share of live traffic."""
    selections, shown, pulls, _ = traffic(statistics.totals.T, statistics.memory.T)
    tries: Floats = selections + np.maximum(pulls - shown, 0.0)
    return tries
