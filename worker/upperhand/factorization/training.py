"""From the log to a model: fit on most rows, judge on the rest, then fit on all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from upperhand.factorization import calibration, validation
from upperhand.factorization.anchored import Anchored, Unanchored
from upperhand.factorization.cells import Array
from upperhand.factorization.damf import Damf, Ips, Naive
from upperhand.factorization.folding import fold
from upperhand.factorization.method import PARTS, Method, TrainingSet
from upperhand.factorization.model import Model
from upperhand.factorization.rows import Rows
from upperhand.factorization.settings import Diverged, Settings, require_finite
from upperhand.factorization.validation import HeldOut
from upperhand.runtime.errors import BadInput
from upperhand.runtime.user_keys import NO_USER

METHODS: dict[str, Callable[[Settings], Method]] = {
    "anchored": Anchored,
    "unanchored": Unanchored,
    "naive": Naive,
    "ips": Ips,
    "damf": Damf,
}

FEWEST_ROWS = 50


@dataclass(frozen=True)
class Training:
    """What a training run came to, and why."""

    model: Model | None
    """None unless it beats the baseline."""
    score: float | None
    """The loss on held-out rows, so lower is better: squared error for ratings, else log loss.

    None if there were too few rows or rewards to judge by.
    """
    baseline_score: float | None
    """The same for a model that knows each arm's and each user's level, but no tastes."""
    reason: str


def train(rows: Rows, settings: Settings, rng: np.random.Generator) -> Training:
    """A model that is fit to serve, or the reason why there is none. Raises `Diverged`."""
    usable = _naming_a_user(rows)
    if (count := int(np.count_nonzero(usable))) < FEWEST_ROWS:
        return Training(None, None, None, _too_few(count))
    with _numerics():
        method, held = _fit_holding_out(rows, usable, settings, rng)
        require_finite(held.rewards, held.parts)
        if held.effective_rewards < validation.FEWEST_REWARDS:
            return Training(None, None, None, _too_few_rewards(settings))
        verdict = validation.judge(held, method.multiplicative, settings)
        require_finite(verdict.score, verdict.baseline_score, verdict.nats)
        model = None
        if verdict.wins:
            model = _fit_all(TrainingSet.of(rows, usable, settings), method, held, rng)
    reason = verdict.describe(settings.reward_type) + (f"; {method.note}" if method.note else "")
    return Training(model, verdict.score, verdict.baseline_score, reason)


def fit(rows: Rows, settings: Settings, rng: np.random.Generator) -> Model:
    """The model that `train` makes, whether or not it beats the baseline."""
    usable = _naming_a_user(rows)
    if (count := int(np.count_nonzero(usable))) < FEWEST_ROWS:
        raise BadInput(_too_few(count))
    with _numerics():
        method, held = _method(settings), None
        if method.calibrated:
            method, held = _fit_holding_out(rows, usable, settings, rng)
        return _fit_all(TrainingSet.of(rows, usable, settings), method, held, rng)


def _method(settings: Settings) -> Method:
    if settings.method not in METHODS:
        raise BadInput(f"unknown method {settings.method!r}; choose from {', '.join(METHODS)}")
    return METHODS[settings.method](settings)


def _naming_a_user(rows: Rows) -> Array:
    named: Array = np.r_[rows.user_keys != NO_USER, False][rows.user]
    return named


def _too_few(count: int) -> str:
    return f"training takes {FEWEST_ROWS} rows that name a user, and there are {count}"


def _too_few_rewards(settings: Settings) -> str:
    return f"too few of the held-out {settings.reward_type}s stand out to judge a model by"


@contextmanager
def _numerics() -> Iterator[None]:
    """Our own threads use the cores, and numbers that go wrong end as `Diverged`."""
    try:
        with threadpool_limits(1), np.errstate(all="ignore"):
            yield
    except np.linalg.LinAlgError as error:
        raise Diverged(f"training diverged: {error}") from error


def _fit_holding_out(
    rows: Rows, usable: Array, settings: Settings, rng: np.random.Generator
) -> tuple[Method, HeldOut]:
    mean = float(settings.scale(rows.reward[:: len(rows) // 100_000 + 1]).mean())
    require_finite(mean)
    folds = []
    for split in validation.splits(rows.time, usable, max(mean, 1e-6), rng):
        method = _method(settings)
        data = TrainingSet.of(rows, split.learned_from, settings)
        folds.append(validation.hold_out(data, method.fit(data, rng), split, rng))
    return method, validation.join(folds)


def _fit_all(
    data: TrainingSet, method: Method, held: HeldOut | None, rng: np.random.Generator
) -> Model:
    terms = method.fit(data, rng)
    weights = np.r_[0.0, np.repeat([term.weight for term in terms], PARTS)]
    if held and method.calibrated:
        weights = calibration.calibrate(
            held.parts,
            held.rewards,
            held.older,
            held.prior_weights,
            method.multiplicative,
            held.exposure,
        )
    return fold(data, terms, weights, method.multiplicative)
