"""What is known of each arm, for people to read. It needs nothing but numpy."""

from dataclasses import dataclass

import numpy as np

from upperhand.policies import estimates, levels, periods
from upperhand.policies.evidence import spread_of
from upperhand.policies.inputs import Counter, Floats, Placement, Rules, Statistics
from upperhand.policies.posterior import chance_of_best
from upperhand.policies.rewards import (
    dispersion_of,
    history_pulls,
    in_first_place,
    scale_of,
    scaled,
    scatter,
)

Z_95 = 1.959964
POOLED_CLICKS = 10.0  # how much the experiment's dispersion weighs against an arm's own


@dataclass(frozen=True, slots=True)
class Summary:
    """In raw reward units and always finite, from the evidence that the policy goes by."""

    mean: Floats
    """For an average user at an average time, in the first place. With no evidence, mid-range."""
    low: Floats
    high: Floats
    probability_best: Floats
    """Among the arms in play, by mean times `unit_reward`."""


def summarise(rules: Rules, statistics: Statistics) -> Summary:
    """Wilson's 95% intervals and flat priors, on counts scaled by the dispersion.

    Imported history is a first guess: it moves the mean, but makes nothing more certain.
    """
    scale, arms = scale_of(rules), len(statistics.totals)
    exposure, reward, sums, variance = _live(rules, statistics)
    deviations, click_deviations = scatter(*sums)
    pooled = dispersion_of(deviations.sum(), click_deviations.sum())
    weight = POOLED_CLICKS * pooled
    dispersion = np.minimum((deviations + weight * pooled) / (click_deviations + weight), 1.0)
    count, wins = exposure / dispersion, reward / dispersion

    rate = wins / np.maximum(count, 1e-100)
    if placed := statistics.placement:
        worth = _worth_in_slates(statistics, placed, rate, count)
        count, wins = count * worth, wins * worth
    sure = count * levels.worth(variance, rate, count)
    centre = (sure * rate + Z_95**2 / 2) / (sure + Z_95**2)
    half = Z_95 * np.sqrt(sure * rate * (1 - rate) + Z_95**2 / 4) / (sure + Z_95**2)

    forgotten = statistics.evidence.estimates(arms).forgotten[:arms]
    most, past_mean, past_square = estimates.history(statistics.totals.T, forgotten.T, scale[2])
    past_mean, past_square = scaled(1.0, past_mean, past_square, scale)
    if placed:
        most, past_mean, past_square = in_first_place(most, past_mean, past_square, placed.history)
    past = history_pulls(most, past_mean, past_square, exposure, reward)
    both = exposure + past
    mean = np.divide(reward + past * past_mean, both, out=np.full(arms, 0.5), where=both > 1e-9)
    mean = mean.clip(0.0, 1.0)
    low, high = np.clip(centre - half, 0.0, mean), np.clip(centre + half, mean, 1.0)

    best, playing = np.zeros(arms), statistics.in_play
    if playing.any():
        losses = (count - wins)[playing]
        best[playing] = chance_of_best(
            1 + wins[playing], 1 + losses, statistics.unit_reward[playing]
        )
    span = rules.high - rules.low
    return Summary(rules.low + span * mean, rules.low + span * low, rules.low + span * high, best)


def _worth_in_slates(
    statistics: Statistics, placed: Placement, rate: Floats, count: Floats
) -> Floats:
    """The share of each arm's exposure that would tell as much in the first place.

    A rate is inferred from a later place by the bias, which is uncertain. It also comes from rarer
    rewards, whose relative noise is larger than that of their exposure's worth of pulls.
    """
    exposure, pulls = statistics.totals.T[[Counter.EXPOSURE, Counter.OBSERVED]]
    rarer = rate * np.minimum((exposure + 1e-9) / (pulls + 1e-9), 1.0)
    noise = np.maximum(1.0 - rate, 0.1) / np.maximum(1.0 - rarer, 0.1)
    worth: Floats = noise * levels.worth(placed.doubt, rate, count * noise)
    return worth


def _live(rules: Rules, statistics: Statistics) -> tuple[Floats, Floats, Floats, Floats]:
    """Each arm's exposure and reward as a plain sample, and the sums that give its dispersion.

    Last comes the variance that is added to its log rate by stating it at the average level.
    """
    arms, evidence, playing = len(statistics.totals), statistics.evidence, statistics.in_play
    known = evidence.estimates(arms)
    reviewed, variance = known.arms[:arms].T, np.zeros(arms)
    pulls, rewards = evidence.periods.cells[[periods.EXPOSURE, periods.REWARD], :, :arms].clip(0.0)
    plain, sums = pulls.sum(axis=0), reviewed[: estimates.FAIR_EXPOSURE]
    exposure, reward = reviewed[estimates.FAIR_EXPOSURE], reviewed[estimates.FAIR_REWARD]

    # This share of an arm's rewards still counts once uncertain levels are allowed for.
    total, noise = sums[estimates.SUM], spread_of(sums)[1]
    worth = np.divide(reward, total, out=np.ones(arms), where=total > 1e-12)
    if levels.is_steady(pulls, rewards, noise):
        # With no sign that time matters, people should see the mean that they can work out.
        exposure, reward = plain * worth, rewards.sum(axis=0) * worth
    elif exposure @ playing > 0 and plain @ playing > 0:
        exposure = exposure * (plain @ playing) / ((exposure / worth) @ playing)
        fit = levels.fit(pulls, rewards, noise, evidence.periods)
        levelled, mix = pulls * np.exp(fit.levels)[:, None], plain * playing / (plain @ playing)
        variance = levels.comparison_variance(levelled, mix, fit.covariance)

    new_exposure, count, total, squares = estimates.since(statistics.totals.T, known.seen[:arms].T)
    total, squares = scaled(count, total, squares, scale_of(rules))
    exposure, sums = np.maximum(exposure + new_exposure, 0.0), np.add(sums, (count, total, squares))
    return exposure, np.clip(reward + total, 0.0, exposure), sums, variance
