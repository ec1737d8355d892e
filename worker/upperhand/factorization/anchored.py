"""The default method: a Bayesian factorization whose priors are anchored on who met which arm.

Where someone else chose the rows, their presence is evidence. So a user's or an arm's prior is
centred where those with a like exposure turned out to be. That link is learned from the log, so
exposure that has nothing to do with taste changes nothing.
"""

import numpy as np

from upperhand.factorization.cells import Array, Cells
from upperhand.factorization.exposure import exposure_covariates
from upperhand.factorization.least_squares import least_squares
from upperhand.factorization.method import Term, TrainingSet
from upperhand.factorization.settings import Settings
from upperhand.factorization.variational import Factorization

RANK_FOR_RATINGS = 14
RANK_FOR_RATES = 8


class Unanchored:
    """The Bayesian factorization, which takes the log at face value."""

    calibrated = True
    note = ""

    def __init__(self, settings: Settings) -> None:
        self.multiplicative = settings.multiplicative
        default = RANK_FOR_RATES if settings.multiplicative else RANK_FOR_RATINGS
        self._rank = settings.rank or default
        self._factorization: Factorization | None = None

    def fit(self, data: TrainingSet, rng: np.random.Generator) -> list[Term]:
        cells, covariates = data.cells, self._covariates(data, rng)
        if self._factorization is None:
            self._factorization = Factorization(cells, self._rank, self.multiplicative, rng)
            self._small_log_of_ratings = not self.multiplicative and cells.stride == 1
        terms = [self._factorization.fit(cells, *covariates)]
        if self._small_log_of_ratings:
            terms.append(least_squares(cells, self._rank, rng))
        return terms

    def _covariates(self, data: TrainingSet, rng: np.random.Generator) -> tuple[Array, ...]:
        return ()


class Anchored(Unanchored):
    """The same factorization, with exposure as the covariates of its priors."""

    def _covariates(self, data: TrainingSet, rng: np.random.Generator) -> tuple[Array, ...]:
        # Our own policy knows only what the log does, so its choices are no new evidence.
        chosen = data.included & data.rows.chosen_elsewhere
        if not (count := np.count_nonzero(chosen)):
            return ()
        whole = count == data.cells.pulls
        cells = data.cells if whole else Cells.of(data.rows, chosen, data.settings)
        return exposure_covariates(cells, rng)
