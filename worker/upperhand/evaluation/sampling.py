"""The figures of a log that is too long for memory: exact counts, and comparisons on a sample.

Users are taken whole, and by their key and not their rewards, so every interval stays valid.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from upperhand.config import Experiment
from upperhand.evaluation.arrays import array
from upperhand.evaluation.clusters import Flags, Floats
from upperhand.evaluation.counts import Counts
from upperhand.evaluation.outcomes import Outcomes
from upperhand.evaluation.positions import decision_keys
from upperhand.evaluation.report import Figures, figures_of, lifts_of
from upperhand.runtime.user_keys import NO_USER

MOST_ROWS = 12_000_000
_BUCKETS = 1 << 20
_HEAVY_SHARE = 0.001  # of a sample

Parts = Callable[[], Iterable[pa.Table]]
"""Reads the log again at each call. The parts have `identity` besides a report's columns."""


@dataclass(frozen=True)
class _OutcomesOf:
    """The parts as `Counts` reads them."""

    parts: Parts
    experiment: Experiment

    def __iter__(self) -> Iterator[Outcomes]:
        return (Outcomes(part, self.experiment) for part in self.parts())


def sampled_figures(parts: Parts, experiment: Experiment) -> tuple[Figures, pa.Table]:
    """Also the sample, of about `MOST_ROWS`."""
    counts, sampler = Counts(_OutcomesOf(parts, experiment), experiment), _Sampler(parts)
    # Nothing is gained by waiting while the sample cannot grow, so there is no forecast.
    lifts = lifts_of(Outcomes(sampler.of_both_groups(), experiment)).without_forecasts()
    sample = sampler.of_all()
    return replace(figures_of(sample, experiment, counts, lifts), sampled=len(sample)), sample


class _Sampler:
    """Takes the users whose keys are lowest."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._rows = self._drawn = self._held = 0
        by_bucket = np.zeros(_BUCKETS, np.int64)
        for part in parts():
            drawn, held = _groups(part)
            self._rows += len(part)
            self._drawn += int(drawn.sum())
            self._held += int(held.sum())
            np.add.at(by_bucket, _keys(part) % _BUCKETS, 1)
        self._is_heavy = by_bucket > _HEAVY_SHARE * MOST_ROWS

    def of_all(self) -> pa.Table:
        return self._take(lambda _: MOST_ROWS / self._rows)

    def of_both_groups(self) -> pa.Table:
        """For a lift. Its interval depends on the smaller group, which gets up to half the rows."""
        sizes = np.array([self._drawn - self._held, self._held])
        rooms = np.maximum(MOST_ROWS / 2, MOST_ROWS - sizes[::-1]) * sizes.all()
        policy, holdout = map(float, rooms / np.maximum(sizes, 1))

        def shares(part: pa.Table) -> Floats:
            drawn, held = _groups(part)
            return np.where(held, holdout, policy * drawn)

        return self._take(shares)

    def _take(self, share: Callable[[pa.Table], Floats | float]) -> pa.Table:
        taken = []
        for part in self._parts():
            # A very heavy user's rows are drawn one by one, so the user keeps their true share.
            keys = _keys(part)
            keys = np.where(self._is_heavy[keys % _BUCKETS], array(part["identity"]), keys)
            taken.append(part.filter(keys / 2.0**64 < share(part)))
        return pa.concat_tables(taken).unify_dictionaries()


def _groups(part: pa.Table) -> tuple[Flags, Flags]:
    """The rows whose arm was drawn here, and those of them that were held out."""
    drawn = array(part["policy"].is_valid())
    return drawn, drawn & array(part["holdout"])


def _keys(part: pa.Table) -> NDArray[np.uint64]:
    keys = decision_keys(part)
    return np.where(keys == NO_USER, array(part["identity"]), keys)
