"""The parts of the model's sum, and how much of each the log supports."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from upperhand.context import newton
from upperhand.context.clusters import ranks_of
from upperhand.context.newton import Floats
from upperhand.context.vocabulary import Column

# A term's effects are normal, with one of these variances between arms, on top of a part that all
# arms share. The first of each is no effect.
OWN = np.array([0.0, 0.1, 0.2, 0.4, 0.8, 1.6]) ** 2
SHARED = np.array([0.0, 0.2, 0.6]) ** 2
# Before any data, the chance that a term of each shape does nothing.
IDLE = {"values": 0.3, "line": 0.2, "level": 0.5, "clusters": 0.4}
IDLE_OTHERWISE = 0.85
STEPS = (4, 10)
PRIOR_TERMS = 4.0  # those chances weigh as much as this many fitted terms of the shape
LEFT_OUT = 0.95  # a term that is this likely to do nothing is not used


class Shape(NamedTuple):
    """One way for a column to act: cell c takes `value[c]` times effect number `effect[c]`."""

    name: str
    effect: NDArray[np.int64]
    value: Floats
    is_slope: bool = False
    """A slope pivots about an arm's own rows, and the arm's intercept moves with it."""


def each_cell(name: str, size: int) -> Shape:
    return Shape(name, np.arange(size), np.ones(size))


def shapes_of(column: Column) -> list[Shape]:
    """Texts have an effect each. Numbers have a line, a bend, and steps from coarse to fine."""
    cells, first, shares = np.arange(column.size), column.first_bin, np.array(column.shares)
    kinds, zeros = np.minimum(cells, first), np.zeros(column.size, np.int64)
    is_used = np.bincount(kinds, shares) > 0
    shapes = []
    if column.is_slot:
        shapes.append(Shape("members", cells, (cells > 0).astype(np.float64)))
    elif is_used.sum() == 2:
        signs = np.zeros(len(is_used))
        signs[is_used] = -0.7, 0.7
        shapes.append(Shape("line", zeros, signs[kinds], True))
    elif is_used.sum() > 2:
        shapes.append(Shape("values", kinds, np.ones(column.size)))
    if column.bins > 1:
        ranks, is_bin = (
            np.r_[np.full(first, 0.5), ranks_of(column)],
            np.where(cells < first, 0.0, 1.0),
        )
        scores = ndtri(ranks)
        shapes.append(Shape("line", zeros, scores, True))
        if column.bins > 2:
            shapes.append(Shape("bend", zeros, is_bin * (scores**2 - 1) / 1.4, True))
        for steps in STEPS:
            if column.bins > steps:
                shapes.append(Shape(f"{steps} steps", (ranks * steps).astype(np.int64), is_bin))
        if column.bins > 3:
            shapes.append(Shape("bins", cells, is_bin))
    return shapes


class Priors:
    """What terms of each shape have turned out to be like, which is the prior of the next pass."""

    def __init__(self) -> None:
        self._priors: dict[tuple[str, bool], Floats] = {}
        self._nats: dict[tuple[str, bool], list[Floats]] = defaultdict(list)
        self._chances: dict[tuple[str, bool], list[Floats]] = defaultdict(list)

    def chances(self, kind: tuple[str, bool], nats: Floats) -> Floats:
        """A term's posterior over the variances. `kind` is its shape, and if it is by arm."""
        if kind not in self._priors:
            self._priors[kind] = _first_prior(kind[0])
        chances: Floats = self._priors[kind] * np.exp(nats - nats.max())
        chances /= chances.sum()
        self._nats[kind].append(nats)
        self._chances[kind].append(chances)
        return chances

    def end_pass(self) -> tuple[float, float]:
        """The log Bayes factors that some terms tell arms apart, and that some act at all."""
        apart, at_all = [], []
        for kind, chances in self._chances.items():
            first, nats = _first_prior(kind[0]), np.array(self._nats[kind])
            self._priors[kind] = (sum(chances) + PRIOR_TERMS * first) / (len(nats) + PRIOR_TERMS)
            joint = nats + np.log(first)
            apart += _guesses(np.logaddexp.reduce(joint, axis=2) - np.log(first.sum(axis=1)))
            at_all += _guesses(nats.reshape(len(nats), -1))
        self._nats.clear()
        self._chances.clear()
        return _log_mean(apart), _log_mean(at_all)


def _first_prior(shape: str) -> Floats:
    idle = IDLE.get(shape, IDLE_OTHERWISE)
    own, shared = (
        np.array([idle] + [(1 - idle) / (len(grid) - 1)] * (len(grid) - 1))
        for grid in (OWN, SHARED)
    )
    return np.outer(own, shared)


def _guesses(nats: Floats) -> list[float]:
    """Against none of these terms acting: that one, a few or all do, at each variance."""
    gains, count = nats[:, 1:] - nats[:, :1], len(nats)
    shares = np.array([1 / (count + 1), (count + 1) ** -0.5, 0.99])[:, None, None]
    guesses: list[float] = (
        np.logaddexp(np.log(1 - shares), np.log(shares) + gains).sum(axis=1).ravel().tolist()
    )
    return guesses


def _log_mean(nats: list[float]) -> float:
    return float(np.logaddexp.reduce(nats) - np.log(len(nats))) if nats else -np.inf


@dataclass(eq=False)
class Block:
    """One column, crossed with a view of the arms: the arms themselves, or a feature of theirs."""

    shapes: list[Shape]
    size: int
    width: int
    is_by_arm: bool
    is_used: bool = False
    table: Floats = field(init=False)
    """The effects and their variances, by cell and by place in the view."""

    def __post_init__(self) -> None:
        self.table = np.zeros((2, self.size, self.width))
        self._effects = [np.zeros((shape.effect.max() + 1, self.width)) for shape in self.shapes]
        self._cells = [(np.append(s.effect, 0), np.append(s.value, 0.0)) for s in self.shapes]

    def improve(self, sums: Floats, priors: Priors, pace: float = 1.0) -> Any:
        """One Newton step for each term. Returns each cell's change, or None if there is none.

        `sums` and the change have one more cell, which stands for the prior of the intercepts.
        """
        change, no_centre = np.zeros((2, self.size + 1, self.width)), np.zeros(self.width)
        had_effects, self.is_used = self.is_used, False
        for shape, effects, cells in zip(self.shapes, self._effects, self._cells, strict=True):
            centre, information = no_centre, sums[:, :, 1]
            if shape.is_slope:
                centre = cells[1] @ information / (information.sum(axis=0) + 1e-9)
            found = newton.gather(sums, *cells, effects, centre)
            nats, common = newton.weigh(found, OWN, SHARED)
            chances = priors.chances((shape.name, self.is_by_arm), nats)
            if chances[0, 0] > LEFT_OUT:
                if not (had_effects and effects.any()):
                    continue
                chances = np.zeros_like(chances)
            steps = newton.improve(found, common, OWN, chances, effects)
            effects -= (1 - pace) * steps[0]
            steps[0][:] *= pace
            newton.spread(*steps, *cells, centre, sums, change)
            self.is_used = True
        self.table[0] += change[0, :-1] - change[0, -1]
        self.table[1] = change[1, :-1]
        return change[0] if self.is_used else None
