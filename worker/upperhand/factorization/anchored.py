"""The default method: a Bayesian factorization, anchored on who met which arm.

Where someone else chose the rows, their presence is evidence. It is used three times, and the log
itself says how much each time, so exposure that has nothing to do with taste changes nothing:

1. A user's and an arm's prior is centred where those with a like exposure turned out to be.
2. Meeting an arm more often than others do is a term of the prediction.
3. Ratings are lowered by as much as choosing what to rate seems to have raised them.
"""

import numpy as np

from upperhand.factorization.cells import Array, Cells
from upperhand.factorization.exposure import Exposure
from upperhand.factorization.settings import Settings
from upperhand.factorization.terms import PARTS, HeldOut, Sample, Term
from upperhand.factorization.variational import Factorization

RANK_FOR_RATINGS = 14
RANK_FOR_RATES = 8

# No log can show how much of a rating's surprise its user foresaw when choosing to rate. It lies
# between none and all, and a half is the guess whose worst case is least bad.
_FORESEEN = 0.5
_MOST_EXTRAPOLATION = 1.0  # what is guessed at never outweighs what was seen


class Unanchored:
    """The same factorization, taking the log at face value."""

    calibrated = True
    note = ""

    def __init__(self, settings: Settings) -> None:
        self.multiplicative = settings.multiplicative
        default = RANK_FOR_RATES if settings.multiplicative else RANK_FOR_RATINGS
        self._rank = settings.rank or default
        self._factorization: Factorization | None = None

    def fit(self, sample: Sample, rng: np.random.Generator) -> list[Term]:
        return [self._resume(sample.cells, rng).fit(sample.cells)]

    def weigh(self, held: HeldOut, learned: Array) -> Array:
        return learned

    def _resume(self, cells: Cells, rng: np.random.Generator) -> Factorization:
        if self._factorization is None:
            self._factorization = Factorization(cells, self._rank, self.multiplicative, rng)
        return self._factorization


class Anchored(Unanchored):
    def fit(self, sample: Sample, rng: np.random.Generator) -> list[Term]:
        cells = sample.cells
        exposure = _exposure(sample, rng)
        arm_covariates = np.c_[exposure.popularity, exposure.arms]
        user_covariates = exposure.users / np.maximum(exposure.users.std(0), 1e-6)
        tastes = self._resume(cells, rng).fit(cells, user_covariates, arm_covariates)
        return [tastes, Term.of(exposure.popularity, exposure.users, exposure.arms, cells, 0)]

    def weigh(self, held: HeldOut, learned: Array) -> Array:
        """Takes the pull of high ratings on the pairs that we can foresee, and extends it.

        If the odds of rating grow by a factor of exp(c) a point, then whatever varies by v among
        the ratings is c * v too high in the log. The predictions give c; the surprises have a v.
        """
        chosen = held.chosen_elsewhere
        if self.multiplicative or chosen.sum() < 100:
            return learned
        by_arm = learned[1:] * (np.arange(len(learned) - 1) % PARTS != 1)
        logged, at_random = held.parts[chosen] @ by_arm, held.parts_at_random[chosen] @ by_arm
        surprise = np.var(held.rewards[chosen] - held.parts[chosen] @ learned[1:])
        extrapolation = min(_FORESEEN * surprise / max(at_random.var(), 1e-9), _MOST_EXTRAPOLATION)
        weights = learned.copy()
        weights[0] -= chosen.mean() * extrapolation * (logged.mean() - at_random.mean())
        return weights


def _exposure(sample: Sample, rng: np.random.Generator) -> Exposure:
    """Our own policy knows only what the log does, so its choices are no new evidence."""
    chosen = sample.included & sample.rows.chosen_elsewhere
    count = np.count_nonzero(chosen)
    if count == 0:
        return Exposure.none(sample.cells)
    if count == np.count_nonzero(sample.included):
        return Exposure.of(sample.cells, rng)
    return Exposure.of(Cells.of(sample.rows, chosen, sample.settings), rng)
