"""From the log to a context model, or to the reason why none should serve."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from upperhand.context import FEWEST_ROWS
from upperhand.context.coding import Cells
from upperhand.context.fitting import Evidence, Fit
from upperhand.context.model import ContextModel
from upperhand.context.rows import Rows

FEWEST_REWARDS = 5
# The first sweeps take part of each step, so that keys which say the same thing share the credit.
PACES = (0.3, 0.5, 0.7)
SETTLING_SWEEPS, SETTLING_CELLS, SETTLED = 40, 300_000_000, 0.003
SAMPLE_ROWS = 20_000
HELD_OUT = 10  # one user in so many is left out of all sweeps but the last
NEEDED_NATS = 1.0
REFUTING_NATS = -1.0
HOPELESS_NATS = -3.0
VETO = 2.5  # standard errors by which the held-out rows may favour the baseline
PRIOR_CLICKS = 4.0  # about what the policy's prior weighs

_threads = ThreadpoolController()


class Counted(NamedTuple):
    """How the policy's means count each row: they are rewards over exposure, at this weight."""

    exposure: NDArray[np.float32]
    weight: NDArray[np.float32] | None = None


class Sample(NamedTuple):
    """Some of the rows in random order, with their cells and their rates under the model."""

    arm: NDArray[np.int32]
    user_key: NDArray[np.uint64]
    cells: Cells
    rates: NDArray[np.float32]


@dataclass(frozen=True)
class Training:
    """What a training run came to, and why."""

    model: ContextModel | None
    """None unless the log supports it."""
    score: float | None
    """The loss on held-out rows: squared error for ratings, else log loss. None if too few."""
    baseline_score: float | None
    """The same for a model that knows only each arm's rate."""
    reason: str
    sample: Sample | None = None


def train(
    rows: Rows,
    reward_type: str,
    low: float,
    high: float,
    rng: np.random.Generator,
    counted: Counted | None = None,
) -> Training:
    """Without `counted` the model can predict, but its affinities mean nothing."""
    if len(rows) < FEWEST_ROWS:
        reason = f"learning from context takes {FEWEST_ROWS} rows, and there are {len(rows)}"
        return Training(None, None, None, reason)
    above = np.count_nonzero(rows.reward > rows.reward.min())
    if min(above, np.count_nonzero(rows.reward < rows.reward.max())) < FEWEST_REWARDS:
        return Training(None, None, None, f"too few {reward_type}s stand out to learn from context")
    with _threads.limit(limits=1):
        fit = Fit(rows, rng)
        held = _held_out(rows, rng)
        weight = np.ones(len(rows), np.float32) if rows.weight is None else rows.weight
        most = weight.copy()
        most[held] = 0
        fit.weigh(most)
        for _ in range(2):
            fit.fit_levels()
        baseline = _losses(fit, held, reward_type, high - low)
        fit.weigh(most)
        first = fit.sweep(PACES[0])
        for pace in PACES[1:] if max(first) > HOPELESS_NATS else ():
            fit.weigh(most)
            fit.sweep(pace)
        if rows.is_targeted and max(first) > HOPELESS_NATS:
            _settle(fit)
        losses = _losses(fit, held, reward_type, high - low)
        fit.weigh(weight)
        # By the last sweep, keys that say the same thing each seem to add nothing to the others.
        evidence = Evidence(*map(max, first, fit.sweep()))
        fit.fit_levels()

    share = weight[held] / weight[held].sum()
    score, baseline_score = float(share @ losses), float(share @ baseline)
    error = float(np.linalg.norm(share * (losses - baseline - (score - baseline_score))))
    finding = _finding(evidence, rows.is_targeted)
    if finding is None:
        alike = evidence.at_all > NEEDED_NATS
        reason = "the context moves all arms alike" if alike else "the context shows no effect yet"
        return Training(None, score, baseline_score, reason)
    gain = 1 - score / baseline_score if baseline_score else 0.0
    words = f"{abs(gain):.1%} {'better' if gain >= 0 else 'worse'} than the arms' rates do"
    reason = f"{finding}, and the model predicts held-out {reward_type}s {words}"
    if not score - baseline_score <= VETO * error:
        return Training(None, score, baseline_score, reason)
    sample = rng.choice(len(rows), min(len(rows), SAMPLE_ROWS), replace=False)
    model, cells = fit.model(low, high, sample)
    if counted is not None:
        model = replace(model, scales=_scales(fit, counted))
    users = np.zeros(len(sample), np.uint64) if rows.user_key is None else rows.user_key[sample]
    seen = Sample(rows.arm[sample], users, cells, fit.rates[sample])
    return Training(model, score, baseline_score, reason, seen)


def _settle(fit: Fit) -> None:
    """Where rules tied arms to contexts, the credit moves from one to the other only slowly.

    A long log needs this less, since it shows each arm's rate in each context.
    """
    for _ in range(min(SETTLING_SWEEPS, SETTLING_CELLS // (fit.rows.cells.size + 1))):
        before = fit.contrasts
        fit.sweep()
        if np.abs(fit.contrasts - before).max() < SETTLED:
            return


def _held_out(rows: Rows, rng: np.random.Generator) -> NDArray[np.intp]:
    lots = rng.integers(HELD_OUT, size=len(rows), dtype=np.uint8)
    if rows.user_key is not None:
        by_user = np.where(rows.user_key, (rows.user_key % np.uint64(HELD_OUT)).astype("u1"), lots)
        # A log of a few users may have all of them on one side.
        if 0.5 < HELD_OUT * np.mean(by_user == 0) < 2:
            lots = by_user
    lots[0] *= not lots.all()
    return np.flatnonzero(lots == 0)


def _losses(fit: Fit, rows: NDArray[np.intp], reward_type: str, span: float) -> NDArray[np.float64]:
    rates, rewards = fit.rates[rows].astype(np.float64).clip(1e-9, 1 - 1e-6), fit.reward[rows]
    if reward_type == "rating":
        losses: NDArray[np.float64] = np.square(span * (rewards - rates))
    else:
        losses = -rewards * np.log(rates) - (1 - rewards) * np.log1p(-rates)
    return losses


def _finding(evidence: Evidence, is_targeted: bool) -> str | None:
    """Why a model would choose better than the policy does alone."""
    if min(evidence.apart, evidence.at_all) > NEEDED_NATS:
        return "the context changes how the arms compare"
    # What is seen in one arm may or may not hold for the rest. Only trying them can tell.
    if evidence.at_all > NEEDED_NATS and evidence.apart > REFUTING_NATS:
        return "the context moves the rewards, and perhaps some arms more than others"
    if evidence.features > NEEDED_NATS:
        return "arms with the same features earn alike"
    if is_targeted and evidence.at_all > NEEDED_NATS:
        return "the context moves all arms alike, which may bias the arms chosen elsewhere"
    return None


def _scales(fit: Fit, counted: Counted) -> NDArray[np.float32]:
    """One over the policy's mean for each arm, so that the mean times an affinity is the rate.

    The means then stay right from one model to the next.
    """
    arms, weight = len(fit.rows.arm_names) + 1, counted.weight
    exposure, reward = (
        np.bincount(fit.rows.arm, part if weight is None else part * weight, arms)
        for part in (counted.exposure, fit.reward)
    )
    clicks = PRIOR_CLICKS * fit.dispersion
    trust = 1 / (exposure + clicks * exposure.sum() / (reward.sum() + clicks) + 1e-9)
    pooled = (trust @ reward + 1e-9) / (trust @ exposure + 1e-9)
    scales: NDArray[np.float32] = ((exposure + clicks / pooled) / (reward + clicks)).astype("f4")
    return scales
