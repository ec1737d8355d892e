"""Noticing that one arm has changed while the others have not. Arrays are by period and arm.

Rewards are counted in clicks, so the clock is the experiment's clicks and suits any traffic.
"""

import numpy as np

from upperhand.policies.inputs import Floats

# A losing arm earns this many clicks' worth of pulls each time that all clicks grow e-fold,
# counted from a head start for each arm.
PROBE_CLICKS = 3.3
HEAD_START = 550.0
# When the level falls, the leader alone may have fallen, so each e-fold of that earns some more.
FALL_CLICKS = 0.25
LEAST_CREDIT = 0.6  # clicks; a stretch that has earned less is too short to be tested
# A probe asks whether the arm has doubled its earlier odds, and reached this share of today's mean.
LOWEST_BAR = 0.35
EARLIER_CLICKS = 10.0  # the arm's overall rate weighs so many clicks in its earlier one
MOST_PROBES = 0.3  # of the recent traffic for one arm, so that it has others to be compared with
CHANGE_NATS = 9.0
RIPE = 0.8  # of its rewards must be due before a period counts, or a delay would pass for a change


def owed_exposure(
    exposure: Floats, reward: Floats, levels: Floats, rates: Floats, mean: float, click: float
) -> Floats:
    """The exposure that each arm needs before no recent stretch of its rewards is above its bar.

    This is a CUSUM test, in which each click buys more pulls. `reward` includes what is
    still expected. `mean` is that of today's traffic, and `click` is the size of one click.
    """
    # From here on, row n is the stretch of the last n + 1 periods.
    pulled, earned = exposure[::-1].cumsum(axis=0), reward[::-1].cumsum(axis=0)
    sizes, all_clicks = pulled.sum(axis=1), earned[-1].sum() / click
    growth = all_clicks / (HEAD_START * max(len(rates), 10) + all_clicks)
    credit = sizes * (PROBE_CLICKS * growth / (sizes[-1] + 1e-9))
    credit[:-1] += FALL_CLICKS * np.maximum(levels[-2::-1] - levels[-1], 0.0)
    if credit.max() < LEAST_CREDIT:
        return np.zeros(len(rates))

    prior = EARLIER_CLICKS * click
    earlier = np.minimum(
        (earned[-1] - earned + prior) / (pulled[-1] - pulled + prior / rates), rates
    )
    bar = np.maximum(2.0 * earlier / (1.0 + earlier), LOWEST_BAR * mean)
    owed = ((earned + click * credit[:, None]) / bar - pulled)[credit >= LEAST_CREDIT].max(axis=0)
    latest = min(len(sizes) - 1, 1)
    capped: Floats = np.minimum(owed, MOST_PROBES * sizes[latest] - pulled[latest])
    return capped


def find_change(
    exposure: Floats, reward: Floats, rates: Floats, factors: Floats, dispersion: float
) -> tuple[int, int] | None:
    """The last period before an arm's part of the rewards changed, and that arm.

    `exposure` has been multiplied by each period's level, which is in `factors`.
    """
    if len(reward) < 2:
        return None
    part = exposure * rates
    part /= part.sum(axis=1, keepdims=True) + 1e-100
    due = part * reward.sum(axis=1, keepdims=True)
    # A period tells about an arm only as far as other arms were pulled in it too.
    weight = due * (1.0 - part)
    nats = _split_nats((weight + reward - due) / dispersion, weight)
    if nats.max() < CHANGE_NATS:
        return None
    # One arm's rise is the others' fall, so the blame goes to the one whose own rate moved most.
    own = _split_nats(reward / dispersion, exposure / factors[:, None])
    period, arm = divmod(int(np.where(nats > nats.max() / 2, own + nats, 0.0).argmax()), len(rates))
    return period, arm


def _split_nats(clicks: Floats, weight: Floats) -> Floats:
    """The log likelihood that each arm gains if its clicks per weight change after each period."""
    got, due = np.maximum(clicks.cumsum(axis=0), 0.0), weight.cumsum(axis=0)
    due *= got[-1] / (due[-1] + 1e-100)
    got, due = (np.maximum([x[:-1], x[-1] - x[:-1]], 1e-6) for x in (got, due))
    nats: Floats = (got * np.log(got / due) - got + due).sum(axis=0)
    return nats
