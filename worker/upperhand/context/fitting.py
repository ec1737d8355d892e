"""Fits the sum of tables by backfitting: one Newton step for one block after another."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from upperhand.context import newton
from upperhand.context.clusters import Clusters
from upperhand.context.coding import MISSING, Cells
from upperhand.context.model import ContextModel, Labels
from upperhand.context.newton import ODDS, Floats
from upperhand.context.rows import Rows
from upperhand.context.terms import Block, Priors, each_cell, shapes_of
from upperhand.context.tokens import Packed
from upperhand.context.vocabulary import Limits, Vocabulary

OWN_ARMS = 500  # the most pulled arms have effects of their own, and the rest have theirs together
ARM_LIMITS = Limits(columns=16, values=100, bins=4, fewest_owners=2)
MOST_EFFECTS = 4_000_000  # cells times places, of the arms and again of their features
PERIODS = 12
MEAN_CELLS = 50_000  # rows times arms, from which the arms' means are found
# The variance of the arms' intercepts about what their features predict.
INTERCEPTS = np.array([0.15, 0.3, 0.6, 1.2, 2.4]) ** 2
INTERCEPT_VARIANCE = 0.2
# One large order must not pass for a pattern. The cap is this many times the mean by size.
LARGEST_REWARD = 2.5


class View(NamedTuple):
    """A way to sort the arms into places."""

    places: NDArray[np.int32]
    width: int


class Evidence(NamedTuple):
    """Log Bayes factors."""

    apart: float
    """That the context moves some arms more than others, against all alike or not at all."""
    at_all: float
    """That the context moves the rewards, against that it does not."""
    features: float
    """That arms with the same features have similar rates."""


class Fit:
    """A model in the making. Rewards count as clicks, in units that give them a click's noise."""

    def __init__(self, rows: Rows, rng: np.random.Generator) -> None:
        self.rows, arms = rows, len(rows.arm_names)
        squares = np.square(rows.reward).sum(dtype=np.float64)
        most = LARGEST_REWARD * squares / (rows.reward.sum(dtype=np.float64) + 1e-30)
        self.reward = rows.reward if most >= 1 else np.minimum(rows.reward, np.float32(most))
        self.dispersion = 1.0

        features = Packed.of(rows.arm_features or [None] * arms)
        known = Vocabulary.learn(features, np.zeros(arms, np.uint64), ARM_LIMITS).columns
        room = MOST_EFFECTS // (1 + sum(column.size for column in rows.vocabulary.columns))
        widths = np.cumsum([column.size for column in known])
        self._features = Vocabulary(known[: np.count_nonzero(widths <= room)])
        pairs = zip(self._features.cells(features), self._features.columns, strict=True)
        self._views = [View(cells.astype(np.int32), column.size) for cells, column in pairs]
        self._views.append(_own_view(np.bincount(rows.arm, minlength=arms), min(room, OWN_ARMS)))
        self._levels = [Block([each_cell("level", 1)], 1, v.width, False) for v in self._views[:-1]]

        columns = rows.vocabulary.columns
        self._clusters = Clusters.learn(columns, rows.cells, rng)
        self._cells = [*rows.cells, *self._clusters.cells(rows.cells)]
        shapes = [*map(shapes_of, columns)]
        shapes += [[each_cell("clusters", size)] for size in self._clusters.sizes]
        sizes = [column.size for column in columns] + self._clusters.sizes
        self._blocks = {
            (column, place): Block(
                shapes[column], sizes[column], view.width, view is self._views[-1]
            )
            for place, view in enumerate(self._views)
            for column in range(len(sizes))
            if shapes[column]
        }
        self._priors, self._level_priors = Priors(), Priors()

        sample = np.sort(rows.time[:: len(rows) // 10_000 + 1])
        ends = sample[len(sample) * np.arange(1, PERIODS) // PERIODS]
        self._period = ends.searchsorted(rows.time).astype(np.uint16)
        self._periods = Block([each_cell("level", PERIODS)], PERIODS, 1, False)
        self._one_cell = np.zeros(len(rows), np.uint16)
        self._each_arm = View(np.arange(arms, dtype=np.int32), arms)
        self._all_arms = View(np.zeros(arms, np.int32), 1)

        rate = np.clip(self.reward.mean(dtype=np.float64), 1e-9, 1 - 1e-6)
        self._mean = float(np.log(rate / (1 - rate)))
        self._intercepts, self._expected = np.full((2, arms), self._mean)
        self._state = np.zeros((len(rows), 3), np.float32)
        self._state[:, ODDS] = rate / (1 - rate) * (1 if rows.exposure is None else rows.exposure)

    @property
    def rates(self) -> NDArray[np.float32]:
        """What the fit now expects of each row."""
        return self._state[:, ODDS] / (1 + self._state[:, ODDS])

    @property
    def contrasts(self) -> Floats:
        """The arms' intercepts about their mean."""
        contrasts: Floats = self._intercepts - self._intercepts.mean()
        return contrasts

    def weigh(self, weight: NDArray[np.float32]) -> None:
        """Sets the rows' weights, and measures the rewards' noise against that of clicks."""
        rates = self.rates
        noise = np.einsum("i,i", weight, np.square(self.reward - rates), dtype=np.float64)
        clicks = np.einsum("i,i", weight, rates * (1 - rates), dtype=np.float64)
        is_clicks = not (self.reward * (1 - self.reward)).any()
        least = np.einsum("i,i", weight, rates**2, dtype=np.float64) * 1e-3
        self.dispersion = 1.0 if is_clicks else min(float(max(noise, least) / clicks), 1.0)
        self._weight = weight / np.float32(self.dispersion)
        self._move(self._one_cell, self._all_arms, np.zeros((1, 1)))

    def fit_levels(self) -> float:
        """A step for the arms' intercepts, and for what moves all arms over time.

        Returns the evidence that the arms' features matter.
        """
        score, information = self._sums(self._one_cell, 1, self._each_arm)[0].T
        score = score + information * self._intercepts
        # An arm's rows tell of its like only as far as arms resemble their like.
        kept = 1 / (1 + information * INTERCEPTS[:, None])
        misfit = (score - information * self._expected) ** 2 * INTERCEPTS[:, None]
        kept = kept[(misfit * kept + np.log(kept)).sum(axis=1).argmax()]
        level = kept @ (score - information * self._expected) / (kept @ information + 1e-9)
        level = float(np.clip(level, -newton.LONGEST_STEP, newton.LONGEST_STEP))
        self._mean, self._expected = self._mean + level, self._expected + level
        for block, view in zip(self._levels, self._views, strict=False):
            sums = np.zeros((2, view.width, 2))
            for at, part in enumerate((score - information * self._expected, information)):
                sums[0, :, at] = np.bincount(view.places, kept * part, view.width)
            if (change := block.improve(sums, self._level_priors)) is not None:
                self._expected += change[0, view.places]

        precision = 1 / INTERCEPT_VARIANCE
        wanted = (score + precision * self._expected) / (information + precision)
        steps = np.clip(wanted - self._intercepts, -newton.LONGEST_STEP, newton.LONGEST_STEP)
        self._intercepts += steps
        self._move(self._one_cell, self._each_arm, steps[None])
        sums = self._sums(self._period, PERIODS, self._all_arms)
        if (change := self._periods.improve(sums, Priors())) is not None:
            self._move(self._period, self._all_arms, change)
        return self._level_priors.end_pass()[0]

    def sweep(self, pace: float = 1.0) -> Evidence:
        """One step for everything."""
        features = self.fit_levels()
        for (column, place), block in self._blocks.items():
            view, cells = self._views[place], self._cells[column]
            sums = self._sums(cells, block.size, view)
            for at, part in enumerate((self._expected - self._intercepts, None)):
                sums[-1, :, at] = np.bincount(view.places, part, view.width) / INTERCEPT_VARIANCE
            if (change := block.improve(sums, self._priors, pace)) is not None:
                self._intercepts += change[-1, view.places]
                self._move(cells, view, change)
        return Evidence(*self._priors.end_pass(), features)

    def _sums(self, cells: Any, size: int, view: View) -> Floats:
        sums = np.zeros((size + 1, view.width, 2))
        newton.sums_by_cell(cells, self.rows.arm, view.places, self._state, sums)
        return sums

    def _move(self, cells: Any, view: View, change: Floats) -> None:
        rows = self.rows.arm, view.places, np.exp(change), self.reward, self._weight
        newton.move(cells, *rows, self._state)

    def model(self, low: float, high: float, sample: Any) -> tuple[ContextModel, Cells]:
        """The model, with scales of 1, and its cells for these rows, which are in random order.

        It has only the columns and the views that have an effect.
        """
        blocks = {key: block for key, block in self._blocks.items() if block.is_used}
        own, columns = len(self._views) - 1, self.rows.vocabulary.columns
        levels = {place: block for place, block in enumerate(self._levels) if block.is_used}
        views = sorted({own, *levels, *(place for _, place in blocks)})
        ends = np.cumsum([self._views[place].width for place in views])
        spans = {
            p: slice(end - self._views[p].width, end) for p, end in zip(views, ends, strict=True)
        }
        sizes = {column: block.size for (column, _), block in sorted(blocks.items())}
        starts = dict(zip(sizes, np.cumsum([0, *sizes.values()]), strict=False))

        table = np.zeros((sum(sizes.values()) + 1, 2, ends[-1]), np.float32)
        for (column, place), block in blocks.items():
            lines = slice(starts[column], starts[column] + block.size)
            table[lines, :, spans[place]] = block.table.transpose(1, 0, 2)
        for place, block in levels.items():
            table[-1, 0, spans[place]] = block.table[0, 0]
        usual = self._periods.table[0, self._period[:: len(self.rows) // 10_000 + 1]].mean()
        intercepts = np.append(self._intercepts - self._expected, 0.0) + self._mean + usual

        clusterings = [column for column in sizes if column >= len(columns)]
        clusters = self._clusters.only([column - len(columns) for column in clusterings])
        kept = sorted({c for c in sizes if c < len(columns)}.union(clusters.columns.tolist()))
        renumbered = np.array([*kept, *clusterings]).searchsorted
        unseen = np.array([MISSING] * (len(views) - 1) + [self._views[own].width - 1], np.int32)
        labels = Labels(
            Vocabulary([columns[column] for column in kept]),
            Vocabulary([self._features.columns[place] for place in views[:-1]]),
            list(self.rows.arm_names),
            low,
            high,
        )
        model = ContextModel(
            labels,
            clusters.over(renumbered(clusters.columns).astype(np.int32)),
            columns=renumbered(list(sizes)).astype(np.int32),
            starts=np.array(list(starts.values()), np.int32),
            table=table.reshape(len(table), -1),
            intercepts=intercepts.astype(np.float32),
            places=np.vstack([np.column_stack([self._views[p].places for p in views]), unseen]),
            means=np.ones(len(intercepts), np.float32),
            scales=np.ones(len(intercepts), np.float32),
        )
        cells = np.empty((len(kept) + len(clusters.ends), len(sample)), np.uint16)
        for out, column in zip(cells, [*kept, *clusterings], strict=True):
            out[:] = self._cells[column][sample]
        arms = model.arm_rows([*labels.arm_names, ""])
        some = np.arange(min(len(sample), MEAN_CELLS // len(arms) + 50), dtype=np.int32)
        model.means[:] = model.rates(cells, some, arms).mean(axis=0)
        return model, cells


def _own_view(pulls: NDArray[np.int64], most: int) -> View:
    """The last place is for all other arms, and so for those that are yet to come."""
    own = np.argsort(-pulls, kind="stable")[: min(most, np.count_nonzero(pulls))]
    places = np.full(len(pulls), len(own), np.int32)
    places[own] = np.arange(len(own))
    return View(places, len(own) + 1)
