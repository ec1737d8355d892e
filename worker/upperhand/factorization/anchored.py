"""The default method."""

import numpy as np

from upperhand.factorization.settings import Settings
from upperhand.factorization.terms import Sample, Term
from upperhand.factorization.variational import Factorization


class Anchored:
    def __init__(self, settings: Settings) -> None:
        self.multiplicative = settings.multiplicative
        self._rank = settings.rank or (8 if settings.multiplicative else 14)
        self._factorization: Factorization | None = None

    def fit(self, sample: Sample, rng: np.random.Generator) -> list[Term]:
        if self._factorization is None:
            self._factorization = Factorization(sample.cells, self._rank, self.multiplicative, rng)
        return [self._factorization.fit(sample.cells)]
