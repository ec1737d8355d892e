"""From the log to a model: fit on most rows, judge on the rest, then fit on all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from upperhand.factorization import calibration, validation
from upperhand.factorization.anchored import Anchored, Unanchored
from upperhand.factorization.assembly import assemble
from upperhand.factorization.cells import Array
from upperhand.factorization.model import Model
from upperhand.factorization.published import Damf, Ips, Naive
from upperhand.factorization.rows import Rows
from upperhand.factorization.settings import Diverged, Settings, require_finite
from upperhand.factorization.terms import PARTS, HeldOut, Method, Sample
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
    model: Model | None
    """None unless it beats the baseline."""
    score: float | None
    """The loss on held-out rows, so lower is better: squared error for ratings, else log loss.

    None if there were too few rows to judge by.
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
        verdict = validation.judge(held, method.multiplicative, settings)
        require_finite(verdict.score, verdict.baseline_score, verdict.nats)
        model = None
        if verdict.wins:
            model = _fit_all(Sample.of(rows, usable, settings), method, held, rng)
    reason = (
        f"tastes gain {verdict.nats:,.1f} nats on {len(held.rewards):,} unseen rows "
        f"({validation.NATS_TO_SERVE:g} needed), and {verdict.latest_nats:,.1f} on the latest"
    )
    reason += f"; {method.note}" if method.note else ""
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
        return _fit_all(Sample.of(rows, usable, settings), method, held, rng)


def _method(settings: Settings) -> Method:
    if settings.method not in METHODS:
        raise BadInput(f"unknown method {settings.method!r}; choose from {', '.join(METHODS)}")
    return METHODS[settings.method](settings)


def _naming_a_user(rows: Rows) -> Array:
    named: Array = np.r_[rows.user_keys != NO_USER, False][rows.user]
    return named


def _too_few(count: int) -> str:
    return f"training takes {FEWEST_ROWS} rows that name a user, and there are {count}"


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
        sample = Sample.of(rows, split.learned_from, settings)
        folds.append(validation.hold_out(sample, method.fit(sample, rng), split, rng))
    return method, validation.join(folds)


def _fit_all(
    sample: Sample, method: Method, held: HeldOut | None, rng: np.random.Generator
) -> Model:
    terms = method.fit(sample, rng)
    weights = np.r_[0.0, np.repeat([term.weight for term in terms], PARTS)]
    if held and method.calibrated:
        fitted = calibration.calibrate(
            held.parts, held.rewards, held.older, held.believed, method.multiplicative
        )
        weights = method.weigh(held, fitted)
    return assemble(sample, terms, weights, method.multiplicative)
