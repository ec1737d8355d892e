"""From the log to a model: fit on earlier rows, judge on later ones, then fit on all."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from upperhand.factorization import calibration
from upperhand.factorization.anchored import Anchored
from upperhand.factorization.cells import Array
from upperhand.factorization.model import Model, to_reward
from upperhand.factorization.rows import Rows
from upperhand.factorization.settings import Diverged, Settings
from upperhand.factorization.terms import Method, Sample, Term
from upperhand.factorization.variational import Factorization
from upperhand.users import NO_USER

METHODS: dict[str, Callable[[Settings], Method]] = {"anchored": Anchored}

NATS_TO_SERVE = 5.0
FEWEST_ROWS = 50


@dataclass(frozen=True)
class Training:
    model: Model | None
    """None unless it beats the baseline."""
    score: float | None
    """The loss on later rows, so lower is better: squared error for ratings, else log loss.

    None if there were too few rows to judge by.
    """
    baseline_score: float | None
    """The same for a model that knows each arm's and each user's level, but no tastes."""
    beats_baseline: bool
    reason: str


def train(rows: Rows, settings: Settings, rng: np.random.Generator) -> Training:
    usable = np.r_[rows.user_keys != NO_USER, False][rows.user]
    count = np.count_nonzero(usable)
    if count < FEWEST_ROWS:
        return Training(None, None, None, False, f"only {count} outcomes name a user")
    held = np.flatnonzero(usable)
    held = held[np.lexsort((rng.random(len(held)), rows.time[held]))[-len(held) // 5 :]]
    earlier = usable.copy()
    earlier[held] = False
    sample = Sample.of(rows, earlier, settings)
    method = METHODS[settings.method](settings)
    terms = method.fit(sample, rng)
    base = Factorization(sample.cells, 0, settings.multiplicative, rng).fit(sample.cells)
    rewards = (rows.reward[held].astype(float) - settings.low) / (settings.high - settings.low)
    values = np.column_stack([t.at(rows.user[held], rows.arm[held]) for t in terms])
    believed = np.array([t.weight for t in terms])
    ours = calibration.cross_predict(values, rewards, believed, method.multiplicative)
    theirs = calibration.cross_predict(
        base.at(rows.user[held], rows.arm[held])[:, None],
        rewards,
        np.ones(1),
        settings.multiplicative,
    )
    squared = not settings.multiplicative
    nats = calibration.nats_gained(ours, theirs, rewards, squared)
    unit = (settings.high - settings.low) ** 2 if squared else 1
    scores = [unit * calibration.loss(p, rewards, squared) for p in (ours, theirs)]
    reason = (
        f"tastes gain {nats:.1f} nats on {len(held):,} later rows; serving takes {NATS_TO_SERVE:g}"
    )
    if nats < NATS_TO_SERVE:
        return Training(None, scores[0], scores[1], False, reason)
    weights = calibration.calibrate(values, rewards, believed, method.multiplicative)
    sample = Sample.of(rows, usable, settings)
    model = assemble(sample, method.fit(sample, rng), weights, method.multiplicative, rng)
    return Training(model, scores[0], scores[1], True, reason)


def fit(rows: Rows, settings: Settings, rng: np.random.Generator) -> Model:
    raise NotImplementedError


def assemble(
    sample: Sample,
    terms: list[Term],
    weights: Array,
    multiplicative: bool,
    rng: np.random.Generator,
) -> Model:
    rows, cells = sample.rows, sample.cells
    users = cells.users[np.argsort(rows.user_keys[cells.users])]
    arms = np.flatnonzero(cells.arm_pulls)
    weighted = list(zip(weights[1:], terms, strict=True))
    levels = weights[0] + sum(weight * term.arm_levels[arms] for weight, term in weighted)
    arm_factors = np.column_stack(
        [levels, *(weight * term.arms[arms] for weight, term in weighted)]
    )
    arm_factors = np.vstack([arm_factors, arm_factors.mean(0)]).astype(np.float32)
    user_factors = np.column_stack(
        [np.ones(len(users), np.float16), *(term.users.astype(np.float16)[users] for term in terms)]
    )
    if not (np.isfinite(arm_factors).all() and np.isfinite(user_factors).all()):
        raise Diverged("the factorization diverged")
    traffic = np.cumsum(cells.user_pulls[users])
    visitors = traffic.searchsorted((np.arange(2000) + 0.5) / 2000 * traffic[-1])
    means = to_reward(
        user_factors[visitors].astype(np.float32) @ arm_factors.T, multiplicative
    ).mean(0)
    return Model(
        rows.user_keys[users],
        user_factors,
        [rows.arm_names[a] for a in arms],
        arm_factors,
        means.clip(1e-6),
        multiplicative,
        float(sample.settings.low),
        float(sample.settings.high),
    )
