"""Whether an arm is surely worse on a metric than its tolerance allows.

Take an arm that is worse by exactly the tolerance. Each of a period's events then falls on it, and
not on the arms that it is compared with, with a chance that the two sides' pulls fix. That holds
whatever the rate of that period was, and however the policy shared out the traffic. The likelihood
of greater harm over the likelihood of that is a martingale, so it may be watched without end, as in
`sequential`.
"""

import math
from dataclasses import dataclass

import numpy as np

from upperhand.config import Metric
from upperhand.evaluation.sequential import ERROR_RATE
from upperhand.policies import Evidence
from upperhand.policies.evidence import spread_of
from upperhand.policies.inputs import Flags, Floats
from upperhand.policies.periods import COUNT, REWARD, SQUARES
from upperhand.policies.rewards import dispersion_of, scatter

# The logarithms of the factors by which an arm may be beyond its tolerance, and their weights.
_HARMS = np.geomspace(0.02, 3.0, 14)
_HARM_WEIGHTS = np.sqrt(_HARMS) / (1.0 + _HARMS**2)
_HARM_WEIGHTS /= _HARM_WEIGHTS.sum()
LATER_START = 0.2  # the weight of harm that began after the arm did
POOLED_EVENTS = 10.0  # how much all arms' dispersion weighs against one side's own

# A policy soon shows little but its favourite, which then has nothing to be compared with. Such an
# arm is suspected until it is known to be less than `GRAVE` times beyond its tolerance.
GRAVE, CLEARED_AT = 1.4, 2.0  # the second is in standard errors
STARVED = 0.45  # the other side's share of the traffic, as the arm's pulls met it
FEWEST_EVENTS = 5.0  # so that a metric which nobody sends costs nothing
MOST_ARMS_SPLIT = 10  # an even split of more arms would give a baseline arm too little


@dataclass(frozen=True)
class Harm:
    """What one metric says of each arm."""

    certainty: Floats
    """The log likelihood ratio over the bar that it must reach, so that 1 is sure."""
    ratio: Floats
    """The arm's rate over the other side's, within periods. It may be infinite."""
    suspected: Flags
    floor: float = 0.0
    """The share of traffic to spread evenly, so that a suspected arm can be compared."""


def find_harm(
    evidence: Evidence,
    metric: Metric,
    in_play: Flags,
    baseline: int | None = None,
    since: Floats | None = None,
    guardrails: int = 1,
) -> Harm:
    """Compares each arm in play with the `baseline` arm, or else with the other arms in play.

    The last arm in play is never blamed. Only periods that began after an arm's time in `since`
    count for it. `ERROR_RATE` is shared among the arms, and among so many `guardrails`.
    """
    arms, playing, tested = len(in_play), int(in_play.sum()), in_play.copy()
    evidence.estimates(arms)
    cells, pulls = (sums[..., :arms] for sums in evidence.by_period())
    sign = 1.0 if metric.better == "lower" else -1.0
    allowed = 1.0 + sign * (math.inf if metric.tolerance is None else metric.tolerance)
    if baseline is not None:
        tested[baseline] = False
    if not (0.0 < allowed < math.inf and playing > 1 and cells[REWARD].any()):
        return Harm(np.zeros(arms), np.ones(arms), np.zeros(arms, np.bool_))

    own = np.array([cells[COUNT], cells[REWARD], cells[SQUARES], pulls])
    if baseline is None:
        other = np.maximum((own @ in_play)[..., None] - own, 0.0)
    else:
        other = np.broadcast_to(own[..., baseline, None], own.shape)
    began = np.r_[0.0, evidence.periods.ends[:-1]][:, None]
    counted = (began >= (0.0 if since is None else since)) & tested
    shared = counted & (own[-1] > 1e-6) & (other[-1] > 1e-6)
    all_events = ((own[REWARD] + other[REWARD]) * counted).sum(axis=0)
    own, other = own * shared, other * shared

    noise = _noise(own[:-1].sum(axis=1), other[:-1].sum(axis=1))
    events, both = own[REWARD] / noise, (own[REWARD] + other[REWARD]) / noise
    share = own[-1] / (own[-1] + other[-1] + 1e-100)
    chance = allowed * share / (allowed * share + 1.0 - share)
    bar = math.log(guardrails * int(tested.sum()) / ERROR_RATE)
    certainty = _log_likelihood_ratio(events, both, chance, sign * _HARMS) / bar

    # This is Mantel and Haenszel's estimate.
    above, below = (events * (1.0 - share)).sum(axis=0), ((both - events) * share).sum(axis=0)
    ratio = np.divide(above, below, out=np.where(above > 0, np.inf, 1.0), where=below > 1e-9)

    excess = sign * (events - both * chance).sum(axis=0)
    information = (both * chance * (1.0 - chance)).sum(axis=0)
    suspected = (
        ((own[COUNT] * (1.0 - share)).sum(axis=0) < STARVED * (cells[COUNT] * counted).sum(axis=0))
        & (all_events >= FEWEST_EVENTS * spread_of(cells[: SQUARES + 1].sum(axis=1))[0])
        & (excess + CLEARED_AT * np.sqrt(information) >= math.log(GRAVE) * information)
        & (baseline is None or bool(in_play[baseline] and playing <= MOST_ARMS_SPLIT))
    )
    # This leaves the other side as many pulls as the favourite.
    floor = 0.5 * playing / (playing - 1) if baseline is None else 1.0
    return Harm(certainty, ratio, suspected, floor if suspected.any() else 0.0)


def _noise(own: Floats, other: Floats) -> Floats:
    """The variance of a sum over its mean, on the side where that is larger."""
    sums = np.stack([own, other], axis=1)
    deviations, click_deviations = scatter(*sums)
    pooled = dispersion_of(deviations.sum(axis=0), click_deviations.sum(axis=0))
    weight = POOLED_EVENTS * pooled
    dispersion = np.minimum((deviations + weight * pooled) / (click_deviations + weight), 1.0)
    misses = np.maximum(1.0 - sums[REWARD] / (sums[COUNT] + 1e-100), 0.1)
    noise: Floats = (dispersion * misses).max(axis=0)
    return noise


def _log_likelihood_ratio(events: Floats, both: Floats, chance: Floats, harms: Floats) -> Floats:
    """Averaged over the harms, and over the periods in which they may have begun."""
    # A later start is the less likely the more events came before it.
    begun = 1.0 - 1.0 / np.log(math.e + both[:-1].cumsum(axis=0) / 100.0)
    later = LATER_START * np.diff(begun, axis=0, prepend=0.0)
    starts = np.vstack([np.full(events.shape[1], 1.0 - LATER_START), later])
    total = np.full(events.shape[1], -np.inf)
    for harm, weight in zip(harms, _HARM_WEIGHTS, strict=True):
        nats = (harm * events - both * np.log1p(chance * math.expm1(harm)))[::-1].cumsum(axis=0)
        terms = nats[::-1] + np.log(weight * starts + 1e-300)
        most = terms.max(axis=0)
        total = np.logaddexp(total, most + np.log(np.exp(terms - most).sum(axis=0)))
    return total
