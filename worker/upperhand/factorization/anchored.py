"""The default method: a Bayesian factorization, anchored on who met which arm.

Where someone else chose the rows, their presence is evidence. It is used in four ways, and the log
itself says how much in each, so exposure that has nothing to do with taste changes nothing:

1. A user's and an arm's prior is centred where those with a like exposure turned out to be.
2. Meeting an arm more often than others do is a term of the prediction.
3. On a small log of ratings, so is a factorization that takes a missing rating for a faint no.
4. Ratings are lowered by as much as choosing what to rate seems to have raised them.
"""

import numpy as np

from upperhand.factorization.cells import Array, Cells
from upperhand.factorization.exposure import Exposure
from upperhand.factorization.least_squares import least_squares
from upperhand.factorization.settings import Settings
from upperhand.factorization.terms import PARTS, HeldOut, Sample, Term
from upperhand.factorization.variational import Factorization

RANK_FOR_RATINGS = 14
RANK_FOR_RATES = 8
ANCHOR = 0.15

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
        return self._factorize(sample.cells, rng)

    def weigh(self, held: HeldOut, learned: Array) -> Array:
        return learned

    def _factorize(
        self,
        cells: Cells,
        rng: np.random.Generator,
        anchor: float = 0.0,
        covariates: tuple[Array, ...] = (),
    ) -> list[Term]:
        if self._factorization is None:
            self._factorization = Factorization(cells, self._rank, self.multiplicative, rng)
            self._small_log_of_ratings = not self.multiplicative and cells.stride == 1
        terms = [self._factorization.fit(cells, *covariates)]
        if self._small_log_of_ratings:
            terms.append(least_squares(cells, self._rank, anchor, rng))
        return terms


class Anchored(Unanchored):
    def fit(self, sample: Sample, rng: np.random.Generator) -> list[Term]:
        cells = sample.cells
        # Our own policy knows only what the log does, so its choices are no new evidence.
        chosen = sample.included & sample.rows.chosen_elsewhere
        share = np.count_nonzero(chosen) / cells.pulls
        if share == 0:
            exposure = Exposure.none(cells)
        elif share == 1:
            exposure = Exposure.of(cells, rng)
        else:
            exposure = Exposure.of(Cells.of(sample.rows, chosen, sample.settings), rng)
        of_users = exposure.users / np.maximum(exposure.users.std(0), 1e-6)
        of_arms = np.c_[exposure.popularity, exposure.arms]
        terms = self._factorize(cells, rng, ANCHOR * float(share), (of_users, of_arms))
        return [*terms, Term.of(exposure.popularity, exposure.users, exposure.arms, cells, 0)]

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
        weights[0] -= (
            chosen[~held.older].mean() * extrapolation * (logged.mean() - at_random.mean())
        )
        return weights
