"""Which rows are held out, and the verdict on a fit that has not seen them."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from upperhand.factorization import calibration
from upperhand.factorization.cells import Array
from upperhand.factorization.method import PARTS, Term, TrainingSet
from upperhand.factorization.settings import Settings
from upperhand.factorization.variational import Factorization

NATS_TO_SERVE = 5.0
"""Held-out rows must be e to this power, about 150, times as likely with tastes as without."""
SHARE_TO_REFUTE = 0.25
"""If the latest of them lose this share of what the older ones gain, the tastes are out of date."""
FEWEST_REWARDS = 10
"""A gain is measured against the spread of the held-out rewards, which fewer cannot show."""

_FOLDS = 5
_ONE_OLDER_ROW_IN = 8
_MOST_ROWS_TO_FOLD = 50_000
_MOST_HELD_OUT = 200_000
_MOST_HELD_OUT_REWARDS = 20_000


@dataclass(frozen=True)
class Verdict:
    """How a fit compares with the baseline on held-out rows."""

    score: float
    baseline_score: float
    nats: float
    """The logarithm of how much more likely the fit makes those rows."""
    latest_nats: float
    """The same for the latest of them."""

    @property
    def wins(self) -> bool:
        return self.nats >= NATS_TO_SERVE and not self._refuted

    @property
    def _refuted(self) -> bool:
        return -self.latest_nats > SHARE_TO_REFUTE * max(self.nats - self.latest_nats, 0)

    def describe(self, reward_type: str) -> str:
        subject = f"the model predicts held-out {reward_type}s"
        if self.score >= self.baseline_score:
            return f"{subject} no better than the baseline"
        percent = 100 * (1 - self.score / self.baseline_score)
        amount = np.format_float_positional(percent, 2, fractional=False, trim="-")
        claim = f"{subject} {amount}% better than the baseline"
        if self.nats < NATS_TO_SERVE:
            return f"{claim}, which could be chance"
        if self._refuted:
            return f"{claim}, but the latest ones worse, so tastes may have changed"
        return claim


@dataclass(frozen=True)
class HeldOut:
    """Rows that a fit has not seen, with what its terms say about them."""

    rewards: Array
    exposure: Array
    older: Array
    """False for the latest rows of the log."""
    parts: Array
    baseline_parts: Array
    prior_weights: Array
    """The terms' own weight for each column of `parts`."""

    @property
    def effective_rewards(self) -> float:
        """How many rewards differ from the usual one. A few that dwarf the rest count as a few."""
        gaps = np.abs(self.rewards - np.quantile(self.rewards, 0.5, method="lower"))
        return float(gaps.sum() ** 2 / np.square(gaps).sum()) if gaps.any() else 0.0


@dataclass(frozen=True)
class Split:
    """One way to divide the log into rows to learn from and rows to judge by."""

    learned_from: Array
    """A mask of rows."""
    latest: Array
    """The indices of held-out rows. No row that is learned from is later than these."""
    older: Array
    """More held-out rows, drawn from the whole log.

    A policy that has settled shows each user one arm, and then the latest rows cannot tell a user
    who likes that arm from one who likes everything. The rows of its exploring still can.
    """


def splits(time: Array, usable: Array, mean: float, rng: np.random.Generator) -> Iterator[Split]:
    """Rows of one time may be in any order, such as by user, so they are split at random.

    A small log that is nearly all of one time is split several ways, to judge by every row.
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
    older = rng.choice(first, min(first // _ONE_OLDER_ROW_IN, wanted), replace=False)
    older = older[usable[older]]
    for latest in helds:
        learned_from = usable.copy()
        learned_from[latest] = learned_from[older] = learned_from[end:] = False
        yield Split(learned_from, latest, older)


def hold_out(
    data: TrainingSet, terms: list[Term], split: Split, rng: np.random.Generator
) -> HeldOut:
    rows, cells, settings = data.rows, data.cells, data.settings
    held = np.r_[split.older, split.latest]
    user, arm = rows.user[held], rows.arm[held]
    levels = Factorization(cells, 0, settings.multiplicative, rng).fit(cells)
    return HeldOut(
        rewards=settings.scale(rows.reward[held]),
        exposure=rows.exposure_of(held),
        older=np.arange(len(held)) < len(split.older),
        parts=np.hstack([term.parts(user, arm) for term in terms]),
        baseline_parts=levels.parts(user, arm),
        prior_weights=np.repeat([term.weight for term in terms], PARTS),
    )


def join(folds: list[HeldOut]) -> HeldOut:
    columns = {
        name: np.concatenate([getattr(fold, name) for fold in folds])
        for name in vars(folds[0])
        if name != "prior_weights"
    }
    return HeldOut(**columns, prior_weights=folds[0].prior_weights)


def judge(held: HeldOut, multiplicative: bool, settings: Settings) -> Verdict:
    """Compares the fit with a baseline that has no tastes, and so gives all users one ranking."""
    ours = calibration.best_fit(
        held.parts, held.rewards, held.older, held.prior_weights, multiplicative, held.exposure
    )
    # The baseline may borrow the fit's levels, so that better levels alone cannot win.
    levels = held.parts[:, np.arange(held.parts.shape[1]) % PARTS != PARTS - 1]
    prior_weights = np.r_[np.ones(PARTS), np.zeros(levels.shape[1])]
    parts = np.c_[held.baseline_parts, levels]
    theirs = calibration.best_fit(
        parts, held.rewards, held.older, prior_weights, settings.multiplicative, held.exposure
    )
    squared = not settings.multiplicative
    unit = (settings.high - settings.low) ** 2 if squared else 1
    gains = calibration.nats_gained(ours, theirs, held.rewards, squared)
    # The weights were fitted to these rows, so each one more than the baseline's pays a nat.
    extra_weights = _varying(held.parts) - _varying(parts)
    return Verdict(
        score=unit * float(calibration.losses(ours, held.rewards, squared).mean()),
        baseline_score=unit * float(calibration.losses(theirs, held.rewards, squared).mean()),
        nats=float(gains.sum()) - max(extra_weights, 0),
        latest_nats=float(gains[~held.older].sum()),
    )


def _varying(columns: Array) -> int:
    return int(np.count_nonzero(columns.std(0) > 1e-7))
