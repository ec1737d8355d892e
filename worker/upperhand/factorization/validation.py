"""Which rows are held out, and the verdict on a fit that has not seen them."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from upperhand.factorization import calibration
from upperhand.factorization.cells import Array
from upperhand.factorization.settings import Settings
from upperhand.factorization.terms import PARTS, HeldOut, Sample, Term
from upperhand.factorization.variational import Factorization

NATS_TO_SERVE = 5.0
"""Later rows must be e to this power, about 150, times as likely with tastes as without."""

_FOLDS = 5
_MOST_ROWS_TO_FOLD = 50_000
_MOST_HELD_OUT = 200_000
_MOST_HELD_OUT_REWARDS = 20_000


@dataclass(frozen=True)
class Verdict:
    score: float
    baseline_score: float
    nats: float


def splits(
    time: Array, usable: Array, mean: float, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """Pairs of a mask of rows to learn from, and the indices of rows to hold out.

    No row that is learned from is later than one that is held out. Rows of one time may be in any
    order, such as by user, so they are split at random. A small log that is nearly all of one time
    is split several ways, to judge by every row.
    """
    count = np.count_nonzero(usable)
    wanted = int(min(count / _FOLDS, max(_MOST_HELD_OUT, _MOST_HELD_OUT_REWARDS / mean)))
    cut = bisect_left(range(len(time)), -wanted, key=lambda at: -int(np.count_nonzero(usable[at:])))
    first, end = time.searchsorted(time[cut], "left"), time.searchsorted(time[cut], "right")
    later = end + np.flatnonzero(usable[end:])
    folded = count <= _MOST_ROWS_TO_FOLD and not usable[:first].any()
    tied = rng.choice(end - first, end - (first if folded else cut), replace=False) + first
    tied = tied[usable[tied]]
    needed = wanted - len(later) if folded else len(tied)
    helds = [np.r_[tied[:needed], later]]
    if folded:
        helds += np.array_split(tied[needed:], _FOLDS - 1)
    for held in helds:
        earlier = usable.copy()
        earlier[held] = earlier[end:] = False
        yield earlier, held


def hold_out(sample: Sample, terms: list[Term], held: Array, rng: np.random.Generator) -> HeldOut:
    rows, cells, settings = sample.rows, sample.cells, sample.settings
    user, arm = rows.user[held], rows.arm[held]
    any_arm = rng.choice(np.flatnonzero(cells.arm_pulls), len(held))
    levels = Factorization(cells, 0, settings.multiplicative, rng).fit(cells)
    return HeldOut(
        rewards=settings.scale(rows.reward[held]),
        chosen_elsewhere=rows.chosen_elsewhere[held],
        parts=np.hstack([term.parts(user, arm) for term in terms]),
        parts_at_random=np.hstack([term.parts(user, any_arm) for term in terms]),
        baseline_parts=levels.parts(user, arm),
        believed=np.repeat([term.weight for term in terms], PARTS),
    )


def join(folds: list[HeldOut]) -> HeldOut:
    columns = {
        name: np.concatenate([getattr(fold, name) for fold in folds])
        for name in vars(folds[0])
        if name != "believed"
    }
    return HeldOut(**columns, believed=folds[0].believed)


def judge(held: HeldOut, multiplicative: bool, settings: Settings) -> Verdict:
    """Compares the fit with a baseline that has no tastes, and so gives all users one ranking."""
    ours = calibration.cross_predict(held.parts, held.rewards, held.believed, multiplicative)
    # The baseline may borrow the fit's levels, so that better levels alone cannot win.
    levels = held.parts[:, np.arange(held.parts.shape[1]) % PARTS != PARTS - 1]
    believed = np.r_[np.ones(PARTS), np.zeros(levels.shape[1])]
    parts = np.c_[held.baseline_parts, levels]
    theirs = calibration.cross_predict(parts, held.rewards, believed, settings.multiplicative)
    squared = not settings.multiplicative
    unit = (settings.high - settings.low) ** 2 if squared else 1
    return Verdict(
        score=unit * calibration.loss(ours, held.rewards, squared),
        baseline_score=unit * calibration.loss(theirs, held.rewards, squared),
        nats=calibration.nats_gained(ours, theirs, held.rewards, squared),
    )
