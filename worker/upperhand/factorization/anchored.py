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
MISSING_RATINGS_WEIGHT = 0.15
"""Where users chose what to rate, a missing rating is a faint no. All of them weigh this much."""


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
        cells, chosen = data.cells, self._telling_rows(data)
        share = np.count_nonzero(chosen) / cells.user_pulls.sum()
        covariates: tuple[Array, ...] = ()
        if share:
            exposure = cells if share == 1 else Cells.of(data.rows, chosen, data.settings)
            covariates = exposure_covariates(exposure, rng)
        if self._factorization is None:
            self._factorization = Factorization(cells, self._rank, self.multiplicative, rng)
            self._small_log_of_ratings = not self.multiplicative and cells.stride == 1
        terms = [self._factorization.fit(cells, *covariates)]
        if self._small_log_of_ratings:
            terms.append(
                least_squares(cells, self._rank, MISSING_RATINGS_WEIGHT * float(share), rng)
            )
        return terms

    def _telling_rows(self, data: TrainingSet) -> Array:
        """A mask of the rows whose mere presence is taken as evidence."""
        return np.zeros(len(data.rows), bool)


class Anchored(Unanchored):
    """The same factorization, which also learns from the presence of rows."""

    def _telling_rows(self, data: TrainingSet) -> Array:
        # Our own policy knows only what the log does, so its choices are no new evidence.
        return data.included & data.rows.chosen_elsewhere
