"""Thompson sampling: each arm as often as it is best under a Beta posterior from a flat prior."""

import numpy as np

from upperhand.policies.compiled import kernel
from upperhand.policies.inputs import Flags, Floats, Ints, Rules, Statistics
from upperhand.policies.menus import Menus, candidates, settle
from upperhand.policies.tally import EXPOSURE, REWARD, tally


def shares(
    rules: Rules, statistics: Statistics, decisions: float, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    arms = statistics.in_play.nonzero()[0].astype(np.int32)
    winners = _draws(rules, statistics, rng)[arms].argmax(axis=0)
    return arms, np.bincount(winners, minlength=len(arms)).astype(np.float64)


def pick(
    rules: Rules, statistics: Statistics, menus: Menus, crowd: float, rng: np.random.Generator
) -> None:
    pool = statistics.in_play.nonzero()[0].astype(np.int32)
    scratch = np.empty(len(pool) + 1, np.int32), np.empty(len(pool))
    _pick(*menus, _draws(rules, statistics, rng), pool, *scratch)


def _draws(rules: Rules, statistics: Statistics, rng: np.random.Generator) -> Floats:
    table, dispersion, _ = tally(rules, statistics)
    wins = table[REWARD, :, None] / dispersion
    losses = np.maximum(table[EXPOSURE, :, None] / dispersion - wins, 0.0)
    return rng.beta(1 + wins, 1 + losses, (len(wins), 64)) * statistics.unit_reward[:, None]


@kernel
def _pick(
    offsets: Ints,
    listed: Ints,
    only: Flags,
    is_open: Flags,
    luck: Floats,
    arm: Ints,
    propensity: Floats,
    floor: float,
    marks: Ints,
    draws: Floats,
    pool: Ints,
    arms: Ints,
    weights: Floats,
) -> None:
    for row in range(len(arm)):
        if is_open[row]:
            count = candidates(row, offsets, listed, only, marks, pool, arms)
            weights[:count] = 0.0
            for draw in range(draws.shape[1]):
                best = 0
                for at in range(count):
                    if draws[arms[at], draw] > draws[arms[best], draw]:
                        best = at
                weights[best] += 1.0
            arm[row], chance = settle(arms, weights, count, luck[row], arm[row])
            propensity[row] += (1.0 - floor) * chance
