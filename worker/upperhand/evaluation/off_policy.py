"""What another policy would have earned: IPS, self-normalised IPS and doubly robust estimates."""

import math
from dataclasses import dataclass

import numpy as np

from upperhand.evaluation.clusters import Codes, Floats, clustered_variance
from upperhand.runtime.errors import BadInput

Z_95 = 1.959964
MIN_EFFECTIVE_SAMPLE = 30
# Weights average 1 when the propensities are right and cover the target. They may miss by this
# much, plus four standard errors.
WEIGHT_TOLERANCE = 0.1


@dataclass(frozen=True)
class Sample:
    """Logged pulls, each with the target's view of it."""

    reward: Floats
    propensity: Floats
    clusters: Codes
    target_probability: Floats
    """The probability that the target would have drawn the logged arm."""
    predicted: Floats
    """The reward model's guess for the logged arm."""
    target_predicted: Floats
    """Its guess for the target's choice."""


@dataclass(frozen=True)
class Estimate:
    """A value, with its 95% confidence interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Estimates:
    """The three estimates, with the figures that say how far to trust them."""

    pulls: int
    logged_mean: float
    effective_sample_size: float
    mean_weight: float
    largest_weight: float
    weight_cap: float
    capped_weights: int
    ips: Estimate
    snips: Estimate
    dr: Estimate


def estimate(
    sample: Sample,
    max_weight: float | None = None,
    tolerance: float = WEIGHT_TOLERANCE,
    lowest: float = 0.0,
) -> Estimates:
    """Estimates with 95% intervals, or `BadInput` with the reason why the log supports none.

    The default cap grows with the log, so that its bias vanishes. It never rescues a log from
    refusal; a `max_weight` does, since the caller has then accepted the bias. `lowest` is the
    least reward that there can be.
    """
    reward, count = sample.reward, len(sample.reward)
    raw = sample.target_probability / np.maximum(sample.propensity, 1e-100)
    cap = max_weight or 10 * math.sqrt(count)
    weight = np.minimum(raw, cap)
    effective = _effective_size(weight if max_weight else raw)
    _refuse_if_unsupported(raw, effective, cap, tolerance)

    snips = float((weight * reward).sum() / weight.sum())
    residual = reward - sample.predicted
    ips_terms = weight * reward
    dr_terms = sample.target_predicted + weight * residual

    highest = float(reward.max()) if reward.max() > lowest else lowest + 1

    def around(value: float, influence: Floats, surprise: Floats) -> Estimate:
        margin = Z_95 * math.sqrt(clustered_variance(influence, sample.clusters))
        below, above = _score_margins(snips, reward, weight, surprise)
        # Chance can take IPS and the doubly robust estimate beyond what any policy could earn.
        value = min(max(value, lowest), highest)
        low, high = value - max(margin, below), value + max(margin, above)
        return Estimate(value, max(low, lowest), min(high, highest))

    ips, dr = float(ips_terms.mean()), float(dr_terms.mean())
    return Estimates(
        pulls=count,
        logged_mean=float(reward.mean()),
        effective_sample_size=effective,
        mean_weight=float(raw.mean()),
        largest_weight=float(raw.max()),
        weight_cap=cap,
        capped_weights=int((raw > cap).sum()),
        ips=around(ips, (ips_terms - ips) / count, reward - snips),
        snips=around(snips, weight * (reward - snips) / weight.sum(), reward - snips),
        dr=around(dr, (dr_terms - dr) / count, residual),
    )


def _effective_size(weight: Floats) -> float:
    return float(weight.sum() ** 2 / np.square(weight).sum()) if weight.any() else 0.0


def _refuse_if_unsupported(weight: Floats, effective: float, cap: float, tolerance: float) -> None:
    if effective < MIN_EFFECTIVE_SAMPLE:
        cause = "The log has too few pulls of the arms that the target would choose."
        if over := int((weight > cap).sum()):
            cause = (
                f"Tiny propensities put {over:,} of the weights over the cap of {cap:,.0f}, "
                f"up to {weight.max():,.0f}. --max-weight N sets a cap and accepts its bias."
            )
        raise BadInput(
            f"no estimate: the effective sample size is {effective:.1f} of {len(weight):,} pulls, "
            f"and {MIN_EFFECTIVE_SAMPLE} are needed. {cause}"
        )
    mean = float(weight.mean())
    if abs(mean - 1) > tolerance + 4 * float(weight.std()) / math.sqrt(len(weight)):
        raise BadInput(
            f"no estimate: the weights average {mean:.2f}, not 1. Either the propensities are "
            "wrong, or for part of the log the target's arms were paused, not yet added or hardly "
            "ever drawn. --since and --until choose another part."
        )


def _score_margins(
    mean: float, reward: Floats, weight: Floats, surprise: Floats
) -> tuple[float, float]:
    """Wilson's interval at the effective sample size, as distances below and above `mean`.

    When rewards are rare, the heavy pulls have usually earned nothing, and the observed variance
    is then far too small. This interval allows for the rewards that they could have had.
    """
    lowest, highest = min(0.0, float(reward.min())), float(reward.max())
    span = highest - lowest or 1.0
    rate = min(max((mean - lowest) / span, 0.0), 1.0)
    variance = float(np.average(np.square(surprise / span), weights=weight))
    dispersion = variance / (rate * (1 - rate)) if 1e-12 < rate < 1 - 1e-12 else 1.0
    step = Z_95**2 * dispersion / _effective_size(weight)
    centre = (rate + step / 2) / (1 + step)
    half = math.sqrt(step * rate * (1 - rate) + step**2 / 4) / (1 + step)
    return span * (rate - centre + half), span * (centre + half - rate)
