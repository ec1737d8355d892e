"""Thompson sampling: each arm as often as it is the best under Beta posteriors from flat priors.

The posteriors are sampled first and the arm is drawn from how often it won, so that its
propensity is known exactly.
"""

import numpy as np

from upperhand.policies.inputs import Floats, Ints, Rules, Statistics
from upperhand.policies.menus import Menus, candidates, scratch, settle
from upperhand.policies.posterior import chance_of_best
from upperhand.policies.tally import EXPOSURE, IMPORTED, REWARD, tally
from upperhand.runtime.compiled import kernel

ROUNDS = 32  # samples of every arm behind one request's choice
FEWEST_ROUNDS = 16
DECISIONS_A_ROUND = 8  # in a large batch: sampling is most of the cost, and shares stay unbiased
HISTORY_CLICKS = 2.0  # history narrows a posterior no more than so many clicks of the best arm
MOST_SAMPLES = 16_000  # in one batch, unless the fewest rounds need more


def shares(
    rules: Rules, statistics: Statistics, decisions: float, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    arms = statistics.in_play.nonzero()[0].astype(np.int32)
    wins, losses, unit = _posteriors(rules, statistics, arms)
    rounds = min(max(int(decisions) // DECISIONS_A_ROUND, ROUNDS), MOST_SAMPLES // len(arms))
    if rounds < FEWEST_ROUNDS:
        return arms, chance_of_best(wins, losses, unit)
    winners = (rng.beta(wins, losses, (rounds, len(arms))) * unit).argmax(axis=1)
    return arms, np.bincount(winners, minlength=len(arms)).astype(np.float64)


def pick(
    rules: Rules, statistics: Statistics, menus: Menus, crowd: float, rng: np.random.Generator
) -> None:
    only_listed = menus.only.all()
    if only_listed:
        arms = np.unique(menus.listed[: menus.offsets[-1]])
    else:
        arms = statistics.in_play.nonzero()[0].astype(np.int32)
    if not len(arms):
        return
    wins, losses, unit = _posteriors(rules, statistics, arms)
    rounds = min(max(len(menus.arm), ROUNDS), max(MOST_SAMPLES // len(arms), FEWEST_ROUNDS))
    samples = rng.beta(wins, losses, (rounds, len(arms))) * unit
    column = np.empty(len(statistics.in_play), np.int32)
    column[arms] = np.arange(len(arms))
    # A request that excludes n arms goes to one of a round's top n + 1.
    top = len(arms) if only_listed else int(np.diff(menus.offsets)[~menus.only].max()) + 1
    if top * rounds < len(arms):
        arms = arms[np.unique(np.argpartition(samples, -top, axis=1)[:, -top:])]
    _pick(menus, samples, column, arms, *scratch(menus))


def scores(
    rules: Rules,
    statistics: Statistics,
    arms: Ints,
    decisions: float,
    bias: Floats,
    rng: np.random.Generator,
) -> Floats:
    wins, losses, unit = _posteriors(rules, statistics, arms, bias.mean())
    rounds = min(max(MOST_SAMPLES // len(arms), FEWEST_ROUNDS), ROUNDS)
    samples = np.zeros((rounds, len(statistics.in_play)))
    samples[:, arms] = rng.beta(wins, losses, (rounds, len(arms))) * unit
    return samples


def _posteriors(
    rules: Rules, statistics: Statistics, arms: Ints, attention: float = 1.0
) -> tuple[Floats, Floats, Floats]:
    table, dispersion, _ = tally(rules, statistics, attention=attention)
    table = table.take(arms, axis=1) / dispersion
    if table[IMPORTED].any():
        exposure = table[EXPOSURE] + 1e-9
        most = HISTORY_CLICKS / max((table[REWARD] / exposure).max(), 1e-9)
        table *= 1.0 - np.maximum(table[IMPORTED] - most, 0.0) / exposure
    losses = np.maximum(table[EXPOSURE] - table[REWARD], 0.0)
    return 1.0 + table[REWARD], 1.0 + losses, statistics.unit_reward[arms]


@kernel
def _pick(
    menus: Menus, samples: Floats, column: Ints, pool: Ints, arms: Ints, weights: Floats
) -> None:
    offsets, listed, only, is_open, luck, arm, propensity, floor, marks = menus
    for row in range(len(arm)):
        if is_open[row]:
            count = candidates(row, offsets, listed, only, marks, pool, arms)
            for at in range(count):
                weights[at] = 0.0
            for turn in range(row, row + min(ROUNDS, len(samples))):
                best, highest, this = 0, -1.0, turn % len(samples)
                for at in range(count):
                    sample = samples[this, column[arms[at]]]
                    best = at if sample > highest else best
                    highest = max(highest, sample)
                weights[best] += 1.0
            arm[row], chance = settle(arms, weights, count, luck[row], arm[row])
            propensity[row] += (1.0 - floor) * chance
