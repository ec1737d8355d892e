"""Domain adversarial matrix factorization, and the two baselines of its paper.

Saito and Nomura, "Towards Resolving Propensity Contradiction in Offline Recommender Learning",
IJCAI 2022. The three share a model, an optimiser and the authors' settings; only the loss differs.
"""

import numpy as np

from upperhand.factorization.cells import Array, Cells, kernel
from upperhand.factorization.method import Term, TrainingSet
from upperhand.factorization.settings import Settings

RANK = 30
DISCREPANCY_WEIGHT = 0.053
ADVERSARY_L2 = 0.1
MOST_WEIGHT = 10.0
"""The cap on an inverse propensity, where an even split has a weight of 1."""

_TURNS, _STEPS_IN_A_TURN = 125, 20
_TURNS_AVERAGED = 25
_LEARNING_RATE = 0.01
_LEAST_BATCH, _LEAST_EPOCHS = 1024, 10
# The authors' tuned L2 times the number of rows is about this on both of their data sets.
_L2_TIMES_ROWS = 14.0
# Their settings are for ratings of 1 to 5, so every reward is put on that scale.
_LOWEST, _SPAN = 1.0, 4.0
_RATINGS_SPREAD = 1.3  # This is the standard deviation of Coat's ratings.


class Factors:
    """A factorization that Adam trains. The first column holds the biases."""

    def __init__(self, cells: Cells, rank: int, l2: float, rng: np.random.Generator) -> None:
        self.first_arm = len(cells.user_pulls)
        counts = [self.first_arm, len(cells.arm_pulls)]
        # Glorot's initialisation; the last row holds the global bias.
        limits = np.sqrt(6 / (np.repeat(counts, counts) + rank))
        self.values = np.zeros((sum(counts) + 1, 1 + rank), np.float32)
        self.values[:-1, 1:] = rng.uniform(-1, 1, (sum(counts), rank)) * limits[:, None]
        self._state = np.zeros((3, *self.values.shape), np.float32)
        self._l2, self._steps = l2, 0

    def predict(self, user: Array, arm: Array) -> Array:
        return _predict(self.values, user, arm + self.first_arm)

    def descend(self, user: Array, arm: Array, slopes: Array, biases: bool) -> None:
        """One step, given the loss's derivative by each pair's prediction."""
        self._steps += 1
        rate = _LEARNING_RATE * np.sqrt(1 - 0.999**self._steps) / (1 - 0.9**self._steps)
        _add_gradient(self.values, user, arm + self.first_arm, slopes, biases, self._state[0])
        # The global bias goes unpenalised.
        self._state[0, -1, 0] -= self._l2 * self.values[-1, 0]
        _adam(self.values.reshape(-1), self._state.reshape(3, -1), self._l2, rate)


class Naive:
    """Minimises the squared error of the logged rows."""

    multiplicative = False
    note = ""

    def __init__(self, settings: Settings) -> None:
        self.rank = settings.rank or RANK
        # Weights from logged ratings would restore the bias that the loss removed.
        self.calibrated = settings.reward_type != "rating"

    def fit(self, data: TrainingSet, rng: np.random.Generator) -> list[Term]:
        self._data, self._rng = data, rng
        self._included = np.flatnonzero(data.included)
        self._span = _span(data)
        epoch = len(self._included) / (_TURNS * _STEPS_IN_A_TURN)
        self._batch = max(_LEAST_BATCH, int(_LEAST_EPOCHS * epoch))
        model = Factors(data.cells, self.rank, _L2_TIMES_ROWS / len(self._included), rng)
        # The authors keep the step that validates best. The mean of the last needs no rows.
        mean = np.zeros_like(model.values)
        for turn in range(_TURNS):
            self._turn(model)
            if turn >= _TURNS - _TURNS_AVERAGED:
                mean += model.values / _TURNS_AVERAGED
        users, arms = mean[: model.first_arm], mean[model.first_arm : -1]
        levels = (arms[:, 0] + mean[-1, 0] - _LOWEST) / self._span
        traits = np.c_[np.ones(len(arms)), arms[:, 1:]] / self._span
        return [Term.of(levels, users, traits, data.cells)]

    def _turn(self, model: Factors) -> None:
        for _ in range(_STEPS_IN_A_TURN):
            rows, user, arm = self._draw_logged()
            errors = model.predict(user, arm) - self._ratings(rows)
            model.descend(user, arm, 2 * self._shares(rows) * errors, biases=True)

    def _shares(self, rows: Array) -> Array:
        return np.full(len(rows), 1 / len(rows))

    def _draw_logged(self) -> tuple[Array, Array, Array]:
        rows = self._included[self._rng.integers(len(self._included), size=self._batch)]
        log = self._data.rows
        return rows, log.user[rows].astype(np.int64), log.arm[rows].astype(np.int64)

    def _ratings(self, rows: Array) -> Array:
        log = self._data.rows
        rewards = self._data.settings.scale(log.reward[rows]) / log.exposure_of(rows)
        return _LOWEST + self._span * rewards


def _span(data: TrainingSet) -> float:
    """An amount's `max` is only a cap, often far above the rest, so amounts go by their spread."""
    if data.settings.reward_type != "amount":
        return _SPAN
    spread = float(data.settings.scale(data.rows.reward[data.included]).std())
    return _RATINGS_SPREAD / spread if spread else _SPAN


class Ips(Naive):
    """Weighs each row by its inverse propensity: the logged one, else its arm's share of rows."""

    def fit(self, data: TrainingSet, rng: np.random.Generator) -> list[Term]:
        cells, rows = data.cells, data.rows
        shares = (cells.arm_pulls / cells.pulls).astype(np.float32)[rows.arm]
        propensities = np.where(rows.propensity > 0, rows.propensity, shares)
        evenness = propensities * np.count_nonzero(cells.arm_pulls)
        capped = np.count_nonzero((evenness < 1 / MOST_WEIGHT) & data.included)
        self.note = f"weights capped at {MOST_WEIGHT:g}: {capped:,}" if capped else ""
        self._weights = 1 / np.maximum(evenness, 1 / MOST_WEIGHT)
        return super().fit(data, rng)

    def _shares(self, rows: Array) -> Array:
        weights: Array = self._weights[rows].astype(np.float64)
        weights /= weights.sum()
        return weights


class Damf(Naive):
    """Adds the discrepancy that an adversary can find between logged pairs and uniform ones."""

    def __init__(self, settings: Settings, adversary_l2: float = ADVERSARY_L2) -> None:
        super().__init__(settings)
        self._adversary_l2 = adversary_l2

    def fit(self, data: TrainingSet, rng: np.random.Generator) -> list[Term]:
        self.adversary = Factors(data.cells, self.rank, self._adversary_l2, rng)
        self._arms = np.flatnonzero(data.cells.arm_pulls)
        return super().fit(data, rng)

    def _turn(self, model: Factors) -> None:
        for _ in range(_STEPS_IN_A_TURN):
            rows, user, arm, predictions, slopes = self._discrepancy(model)
            slopes *= DISCREPANCY_WEIGHT
            errors = predictions[: len(rows)] - self._ratings(rows)
            slopes[: len(rows)] += 2 * errors / len(rows)
            model.descend(user, arm, slopes, biases=True)
        for _ in range(_STEPS_IN_A_TURN):
            _, user, arm, _, slopes = self._discrepancy(model)
            # The adversary's derivative has the other sign, and so has its aim.
            self.adversary.descend(user, arm, slopes, biases=False)

    def _discrepancy(self, model: Factors) -> tuple[Array, Array, Array, Array, Array]:
        """Logged pairs and then uniform ones, with the derivative of the discrepancy by each.

        The discrepancy is the mean squared gap to the adversary on uniform pairs, less on logged.
        """
        rows, user, arm = self._draw_logged()
        users, count = self._data.cells.users, len(rows)
        user = np.concatenate([user, users[self._rng.integers(len(users), size=count)]])
        arm = np.concatenate([arm, self._arms[self._rng.integers(len(self._arms), size=count)]])
        predictions = model.predict(user, arm)
        slopes = 2 * (predictions - self.adversary.predict(user, arm)) / count
        slopes[:count] *= -1
        return rows, user, arm, predictions, slopes


@kernel
def _predict(values: Array, user: Array, arm: Array) -> Array:
    predictions = np.empty(len(user))
    for pair in range(len(user)):
        left, right = values[user[pair]], values[arm[pair]]
        product = np.float32(0)
        for k in range(len(left)):
            product += left[k] * right[k]
        predictions[pair] = product - left[0] * right[0] + left[0] + right[0] + values[-1, 0]
    return predictions


@kernel
def _add_gradient(
    values: Array, user: Array, arm: Array, slopes: Array, biases: bool, gradient: Array
) -> None:
    for pair in range(len(user)):
        slope = np.float32(slopes[pair])
        for row, other in ((user[pair], arm[pair]), (arm[pair], user[pair])):
            before = gradient[row, 0]
            for k in range(values.shape[1]):
                gradient[row, k] += slope * values[other, k]
            gradient[row, 0] = before + slope * biases
        gradient[-1, 0] += slope * biases


@kernel
def _adam(values: Array, state: Array, l2: float, rate: float) -> None:
    """Takes the gradient from `state[0]`, and clears it."""
    for k in range(len(values)):
        gradient = state[0, k] + l2 * values[k]
        state[0, k] = 0
        state[1, k] = 0.9 * state[1, k] + 0.1 * gradient
        state[2, k] = 0.999 * state[2, k] + 0.001 * gradient * gradient
        values[k] -= rate * state[1, k] / (np.sqrt(state[2, k]) + 1e-8)
        # What has decayed to nothing would go on into denormal numbers, which are slow.
        if abs(values[k]) < 1e-15:
            values[k] = state[1, k] = 0
